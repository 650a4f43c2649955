use serde_json::Value;

/// Lays out the named fields of each row in aligned columns.
pub fn table(rows: &Value, columns: &[&str]) -> String {
    let header: Vec<String> = columns.iter().map(|column| (*column).to_owned()).collect();
    let rows = rows.as_array().into_iter().flatten();
    let cells = rows.map(|row| columns.iter().map(|column| cell(&row[column])).collect());
    let lines: Vec<Vec<String>> = [header].into_iter().chain(cells).collect();
    let widths: Vec<usize> = (0..columns.len())
        .map(|column| lines.iter().map(|line| line[column].chars().count()).max().unwrap_or(0))
        .collect();
    let mut text = String::new();
    for line in &lines {
        let padded = line
            .iter()
            .zip(&widths)
            .map(|(cell, width)| cell.clone() + &" ".repeat(width - cell.chars().count()));
        text.push_str(padded.collect::<Vec<_>>().join("  ").trim_end());
        text.push('\n');
    }
    text
}

/// As `rabbitmqctl` prints, for scripts that cut at tabs.
pub fn tabbed(rows: &Value, columns: &[&str]) -> String {
    let field = |value: &Value| match value {
        Value::Null => String::new(),
        Value::Array(items) => format!("[{}]", items.iter().map(cell).collect::<Vec<_>>().join(", ")),
        other => cell(other),
    };
    let line = |row: &Value| columns.iter().map(|column| field(&row[column])).collect::<Vec<_>>().join("\t");
    let lines = [columns.join("\t")].into_iter().chain(rows.as_array().into_iter().flatten().map(line));
    lines.map(|line| line + "\n").collect()
}

/// Clients choose names, and a name must not be able to drive the terminal.
pub fn printable(text: &str) -> String {
    text.chars()
        .map(|c| if c.is_control() { c.escape_default().to_string() } else { c.to_string() })
        .collect()
}

fn cell(value: &Value) -> String {
    match value {
        Value::Null => "-".to_owned(),
        Value::String(text) => printable(text),
        Value::Array(items) if items.is_empty() => "-".to_owned(),
        Value::Array(items) => items.iter().map(cell).collect::<Vec<_>>().join(","),
        other => printable(&other.to_string()),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    #[test]
    fn columns_align_and_names_stay_text() {
        let rows = json!([{ "name": "é\n\u{1b}", "tags": ["a", "b"], "n": 12 }, { "name": "b", "tags": [] }]);
        let expected = "name       tags  n\né\\n\\u{1b}  a,b   12\nb          -     -\n";
        assert_eq!(super::table(&rows, &["name", "tags", "n"]), expected);
    }
}
