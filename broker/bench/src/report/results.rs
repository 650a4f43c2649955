//! A directory with the latest outcome of each scenario on each broker.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use crate::bench::{Bench, Sizes};
use crate::cluster::Cluster;
use crate::figure::Figures;
use crate::scenario::Scenario;

/// Stands for both scenario and broker in the outcome that has the machine's limits.
pub const MACHINE: &str = "machine";

#[derive(Default, Serialize, Deserialize)]
pub struct Outcome {
    pub scenario: String,
    pub label: String,
    pub figures: Figures,
    pub baseline: Figures,
    /// With one, the figures count for nothing.
    pub error: Option<String>,
    #[serde(skip)]
    pub is_earlier: bool,
}

impl Outcome {
    pub fn empty(scenario: &str, label: &str) -> Self {
        Self { scenario: scenario.to_owned(), label: label.to_owned(), ..Self::default() }
    }

    pub fn measure(scenario: &Scenario, label: &str, cluster: &mut Cluster, sizes: &Sizes) -> Self {
        let mut bench = Bench { cluster, sizes, figures: Figures::default(), baseline: Figures::default() };
        let error = (scenario.load)(&mut bench).err().map(|error| format!("{error:#}"));
        Self { figures: bench.figures, baseline: bench.baseline, error, ..Self::empty(scenario.name, label) }
    }

    pub fn lines(&self) -> impl Iterator<Item = String> {
        let baseline = self.baseline.lines().map(|line| format!("baseline {line}"));
        self.figures.lines().chain(baseline).chain(self.error.iter().map(|error| format!("FAILED: {error}")))
    }
}

#[derive(Default)]
pub struct Results {
    directory: PathBuf,
    pub(super) outcomes: Vec<Outcome>,
}

impl Results {
    pub fn load(directory: &Path) -> Result<Self> {
        fs::create_dir_all(directory)?;
        let mut outcomes = Vec::new();
        for file in fs::read_dir(directory)? {
            let path = file?.path();
            if path.extension().is_some_and(|ending| ending == "json") {
                let outcome = serde_json::from_slice(&fs::read(&path)?);
                outcomes.push(
                    outcome.with_context(|| format!("{} is not a result of this version", path.display()))?,
                );
            }
        }
        Ok(Self { directory: directory.to_owned(), outcomes })
    }

    pub fn begin_new_run(&mut self) {
        self.outcomes.iter_mut().for_each(|outcome| outcome.is_earlier = true);
    }

    pub fn keep(&mut self, outcome: Outcome) -> Result<()> {
        let Outcome { scenario, label, .. } = &outcome;
        self.write(&format!("{scenario}.{label}.json"), &serde_json::to_string_pretty(&outcome)?)?;
        self.outcomes.push(outcome);
        Ok(())
    }

    pub fn latest(&self, scenario: &str, label: &str) -> Option<&Outcome> {
        self.outcomes.iter().rfind(|outcome| outcome.scenario == scenario && outcome.label == label)
    }

    pub fn write(&self, name: &str, text: &str) -> Result<PathBuf> {
        let path = self.directory.join(name);
        fs::write(&path, text).with_context(|| format!("cannot write {}", path.display()))?;
        Ok(path)
    }
}
