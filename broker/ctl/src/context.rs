//! What every command has: the broker, and how the user wants lists.

use serde_json::{Map, Value};
use warren_api::client::{Client, DeleteIf, Path};

use crate::failure::{Failure, Status};
use crate::output::Output;
use crate::table::{tabbed, table};

pub struct Context {
    pub broker: Client,
    /// The program runs under one of RabbitMQ's names, so scripts expect that tool's defaults.
    pub is_alias: bool,
    pub is_tabbed: bool,
    pub has_headers: bool,
    pub is_quiet: bool,
}

impl Context {
    pub async fn get(&self, path: &[&str], object: String) -> Result<Value, Failure> {
        self.broker.get(&Path::new(path.iter().copied())).await.map_err(Failure::naming(object))
    }

    pub async fn put(&self, path: &[&str], body: &Value, parent: String) -> Result<(), Failure> {
        self.broker
            .put(&Path::new(path.iter().copied()), body)
            .await
            .map(drop)
            .map_err(Failure::naming(parent))
    }

    pub async fn delete(&self, path: &[&str], object: String) -> Result<(), Failure> {
        let path = Path::new(path.iter().copied());
        self.broker.delete(&path, DeleteIf::default()).await.map_err(Failure::naming(object))
    }

    /// Shows only those columns, in JSON too.
    pub fn list(&self, rows: &Value, columns: &[&str]) -> Output {
        let pick =
            |row: &Value| columns.iter().map(|&it| (it.to_owned(), row[it].clone())).collect::<Map<_, _>>();
        let rows: Value = rows.as_array().into_iter().flatten().map(pick).collect();
        Output::new(self.lay_out(&rows, columns), rows)
    }

    pub fn lay_out(&self, rows: &Value, columns: &[&str]) -> String {
        let text = if self.is_tabbed { tabbed(rows, columns) } else { table(rows, columns) };
        if self.has_headers { text } else { text.split_once('\n').map_or("", |(_, rows)| rows).to_owned() }
    }

    pub fn done(&self, kind: &str, name: &str, state: &str) -> Output {
        let output = Output::state(kind, name, state);
        if self.is_quiet { Output { text: String::new(), ..output } } else { output }
    }
}

pub fn vhost_named(name: &str) -> String {
    format!("vhost '{name}'")
}

/// The error does not quote the text.
pub fn json_object(text: &str, what: &str) -> Result<Map<String, Value>, Failure> {
    match serde_json::from_str(text) {
        Ok(Value::Object(fields)) => Ok(fields),
        Ok(_) => Err(Failure::new(Status::Usage, format!("{what} must be a JSON object"))),
        Err(error) => Err(Failure::new(Status::Usage, format!("{what} is not JSON: {error}"))),
    }
}
