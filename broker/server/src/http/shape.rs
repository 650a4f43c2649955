//! The query of a `GET`: which items of the answer, in which order, and with which fields.

use std::cmp::Ordering;

use axum::body::to_bytes;
use axum::http::{StatusCode, header};
use axum::response::Response;
use serde::Serialize;
use serde_json::Value;
use serde_json::value::{RawValue, to_raw_value};
use warren_core::access::Pattern;

use super::json::{List, reply};
use super::{Answer, ApiError};

const DEFAULT_PAGE_SIZE: usize = 100;
const MAX_PAGE_SIZE: usize = 500;
const MAX_COLUMNS: usize = 128;
/// Other tasks get a turn after each so many items.
const SLICE: usize = 128;

#[derive(Clone, Default, PartialEq)]
pub struct Shape {
    page: Option<usize>,
    page_size: Option<usize>,
    name: String,
    use_regex: bool,
    sort: String,
    sort_reverse: bool,
    columns: Vec<String>,
}

/// Marks an answer that has its shape already.
#[derive(Clone)]
struct Shaped;

#[derive(Serialize)]
struct Page {
    total_count: usize,
    filtered_count: usize,
    item_count: usize,
    page: usize,
    page_size: usize,
    page_count: usize,
    items: Vec<Box<RawValue>>,
}

pub fn read_switch(name: &str, value: &str) -> Result<bool, ApiError> {
    let wrong = |_| ApiError::bad_request(format!("the query parameter '{name}' must be true or false"));
    value.to_ascii_lowercase().parse().map_err(wrong)
}

impl Shape {
    /// False for a parameter that is not about the shape.
    pub fn read(&mut self, name: &str, value: &str) -> Result<bool, ApiError> {
        let number = |most: usize| {
            let wrong = || ApiError::bad_request(format!("the query parameter '{name}' must be 1 to {most}"));
            value.parse().ok().filter(|number| (1..=most).contains(number)).ok_or_else(wrong)
        };
        match name {
            "page" => self.page = Some(number(u32::MAX as usize)?),
            "page_size" => self.page_size = Some(number(MAX_PAGE_SIZE)?),
            "name" => self.name = value.to_owned(),
            "use_regex" => self.use_regex = !value.is_empty() && read_switch(name, value)?,
            "sort" => self.sort = value.to_owned(),
            "sort_reverse" => self.sort_reverse = read_switch(name, value)?,
            "columns" if value.split(',').count() > MAX_COLUMNS => {
                return Err(ApiError::bad_request(format!(
                    "'columns' may name at most {MAX_COLUMNS} fields"
                )));
            }
            "columns" => self.columns = value.split_terminator(',').map(str::to_owned).collect(),
            _ => return Ok(false),
        }
        Ok(true)
    }

    pub async fn apply(&self, answer: Response) -> Answer {
        if *self == Self::default()
            || answer.status() != StatusCode::OK
            || answer.extensions().get::<Shaped>().is_some()
        {
            return Ok(answer);
        }
        if answer.headers().get(header::CONTENT_TYPE).is_none_or(|kind| kind != "application/json") {
            return Err(ApiError::bad_request("this answer is not JSON, so the query cannot shape it"));
        }
        let whole = to_bytes(answer.into_body(), usize::MAX).await.map_err(unreadable)?;
        let shape = self.clone();
        let shaped = move || if whole.starts_with(b"[") { shape.list(&whole) } else { shape.object(&whole) };
        tokio::task::spawn_blocking(shaped).await.unwrap_or_else(|_| Err(ApiError::interrupted()))
    }

    /// For a long list, in its usual order: only the items of the page are shown. `fields` gives an object with
    /// at least the field at that pointer.
    pub async fn select<T: Sync>(
        &self,
        all: &[T],
        name: impl Fn(&T) -> &str,
        fields: impl Fn(&T, &str) -> Value,
        show: impl Fn(&T) -> Value,
    ) -> Answer {
        let (is_wanted, sort, mut rows) = (self.filter()?, self.sort_pointer(), Vec::new());
        for slice in all.chunks(SLICE) {
            for item in slice {
                if is_wanted(name(item)) {
                    let key = if self.sort.is_empty() {
                        Key::Missing
                    } else {
                        Key::of(fields(item, &sort).pointer(&sort))
                    };
                    rows.push((key, item));
                }
            }
            tokio::task::yield_now().await;
        }
        self.order(&mut rows);
        let mut answer = match self.page_of(&rows, all.len())? {
            None => {
                let mut list = List::default();
                for (_, item) in rows {
                    list.push(self.project(show(item))).await;
                }
                list.reply()?
            }
            Some((page, rows)) => {
                let items: Result<Vec<_>, _> =
                    rows.iter().map(|(_, it)| to_raw_value(&self.project(show(it)))).collect();
                reply(Page { items: items.map_err(unreadable)?, ..page })?
            }
        };
        answer.extensions_mut().insert(Shaped);
        Ok(answer)
    }

    fn sort_pointer(&self) -> String {
        format!("/{}", self.sort.replace('.', "/"))
    }

    fn order<K: PartialOrd, T>(&self, rows: &mut [(K, T)]) {
        rows.sort_by(|(a, _), (b, _)| a.partial_cmp(b).unwrap_or(Ordering::Equal));
        if self.sort_reverse {
            rows.reverse();
        }
    }

    fn object(self, whole: &[u8]) -> Answer {
        if self != (Self { columns: self.columns.clone(), ..Self::default() }) {
            return Err(ApiError::bad_request("this answer is not a list: only 'columns' applies to it"));
        }
        reply(self.project(serde_json::from_slice(whole).map_err(unreadable)?))
    }

    /// Only one item at a time is a [`Value`], which is many times larger than its text.
    fn list(self, whole: &[u8]) -> Answer {
        let is_wanted = self.filter()?;
        let all: Vec<&RawValue> = serde_json::from_slice(whole).map_err(unreadable)?;
        let sort = self.sort_pointer();
        let mut rows = Vec::new();
        for item in &all {
            let item: Value = serde_json::from_str(item.get()).map_err(unreadable)?;
            if is_wanted(item["name"].as_str().unwrap_or_default()) {
                let key = [&sort, "/vhost", "/name"].map(|field| Key::of(item.pointer(field)));
                rows.push((key, to_raw_value(&self.project(item)).map_err(unreadable)?));
            }
        }
        self.order(&mut rows);
        let rows: Vec<_> = rows.into_iter().map(|(_, item)| item).collect();
        match self.page_of(&rows, all.len())? {
            None => reply(rows),
            Some((page, items)) => reply(Page { items: items.to_vec(), ..page }),
        }
    }

    fn filter(&self) -> Result<impl Fn(&str) -> bool, ApiError> {
        let pattern =
            self.use_regex.then(|| Pattern::affordable(&format!("(?i){}", self.name))).transpose()?;
        let part = self.name.to_lowercase();
        Ok(move |name: &str| match &pattern {
            Some(pattern) => pattern.matches(name.as_bytes()),
            None => name.to_lowercase().contains(&part),
        })
    }

    fn project(&self, mut item: Value) -> Value {
        if !self.columns.is_empty() {
            keep(&mut item, &self.columns.iter().map(String::as_str).collect::<Vec<_>>());
        }
        item
    }

    /// The page without its items, and the rows that are on it. `None` if the whole list is wanted.
    fn page_of<'a, T>(&self, rows: &'a [T], total_count: usize) -> Result<Option<(Page, &'a [T])>, ApiError> {
        let page = match (self.page, self.page_size) {
            (None, None) => return Ok(None),
            (None, Some(_)) => return Err(ApiError::bad_request("'page_size' needs 'page'")),
            (Some(page), _) => page,
        };
        let page_size = self.page_size.unwrap_or(DEFAULT_PAGE_SIZE);
        let page_count = rows.len().div_ceil(page_size);
        if page > page_count.max(1) {
            let reason = format!("there is no page {page}: {} items fill {page_count}", rows.len());
            return Err(ApiError::new(StatusCode::BAD_REQUEST, "page_out_of_range", reason));
        }
        let items = rows.chunks(page_size).nth(page - 1).unwrap_or_default();
        let (filtered_count, item_count) = (rows.len(), items.len());
        Ok(Some((
            Page { total_count, filtered_count, item_count, page, page_size, page_count, items: Vec::new() },
            items,
        )))
    }
}

fn unreadable(error: impl ToString) -> ApiError {
    ApiError::unavailable(error.to_string())
}

/// JSON has no NaN, so the order is total.
#[derive(PartialEq, PartialOrd)]
enum Key {
    Missing,
    Number(f64),
    Text(String),
}

impl Key {
    fn of(value: Option<&Value>) -> Self {
        match value {
            None | Some(Value::Null) => Self::Missing,
            Some(Value::Number(number)) => number.as_f64().map_or(Self::Missing, Self::Number),
            Some(Value::String(text)) => Self::Text(text.clone()),
            Some(other) => Self::Text(other.to_string()),
        }
    }
}

/// A column is a field's name, or a path of them with dots.
fn keep(value: &mut Value, columns: &[&str]) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(|item| keep(item, columns)),
        Value::Object(fields) => fields.retain(|name, field| {
            if columns.contains(&name.as_str()) {
                return true;
            }
            let below: Vec<_> =
                columns.iter().filter_map(|it| it.strip_prefix(name.as_str())?.strip_prefix('.')).collect();
            keep(field, &below);
            !below.is_empty()
        }),
        _ => {}
    }
}
