//! What a decoded field table holds. Many small fields take far more memory than their bytes on the wire.

use warren_protocol::amqp091::{Table, Value};

#[derive(Default)]
pub struct TableSize {
    /// At every depth, the items of arrays included.
    pub fields: usize,
    /// Of keys and strings.
    pub text_bytes: usize,
}

impl TableSize {
    pub fn of(table: &Table) -> Self {
        let mut size = Self::default();
        size.add_table(table);
        size
    }

    fn add_table(&mut self, table: &Table) {
        for (key, value) in table.iter() {
            self.text_bytes += key.len();
            self.add(value);
        }
    }

    fn add(&mut self, value: &Value) {
        self.fields += 1;
        match value {
            Value::Table(table) => self.add_table(table),
            Value::Array(items) => items.iter().for_each(|item| self.add(item)),
            other => self.text_bytes += other.as_bytes().map_or(0, <[u8]>::len),
        }
    }
}
