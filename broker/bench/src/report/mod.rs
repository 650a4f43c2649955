//! From results to a table, a chart and a verdict.

mod chart;
mod results;
mod table;
mod verdict;

use anyhow::{Result, ensure};
pub use results::{MACHINE, Outcome, Results};

use self::verdict::Line;
use crate::catalog::SCENARIOS;
use crate::scenario::Scenario;

/// Shows all that is known. Fails if a `judged` scenario broke on any broker, or Warren missed its target.
pub fn publish(results: &Results, judged: impl Fn(&Scenario) -> bool) -> Result<()> {
    let lines: Vec<_> = SCENARIOS.iter().flat_map(|scenario| Line::all(scenario, results)).collect();
    let table = table::render(&lines, results);
    println!("\n{table}");
    results.write("table.md", &table)?;
    println!("The chart is {}", results.write("chart.svg", &chart::render(&lines))?.display());

    let failures: Vec<_> =
        lines.iter().filter(|line| judged(line.scenario)).filter_map(Line::failure).collect();
    ensure!(failures.is_empty(), "not every target was reached:\n{}", failures.join("\n"));
    Ok(())
}
