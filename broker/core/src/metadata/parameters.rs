//! Global parameters: JSON under a name, which the metadata keeps and does not read.

use super::bounds::{MAX_GLOBAL_PARAMETERS, MAX_PARAMETER_BYTES, check_length, check_name, check_room};
use super::{Answer, Metadata, Outcome};

impl Metadata {
    pub fn global_parameter(&self, name: &str) -> Option<&str> {
        self.global_parameters.get(name).map(|value| &**value)
    }

    /// Each name with its value.
    pub fn global_parameters(&self) -> impl Iterator<Item = (&str, &str)> {
        self.global_parameters.iter().map(|(name, value)| (&**name, &**value))
    }

    pub(super) fn set_global_parameter(&mut self, name: &str, value: Option<String>) -> Answer {
        let Some(value) = value else {
            return Ok(Outcome::changed_if(self.global_parameters.remove(name).is_some()));
        };
        check_name("a parameter's name", name)?;
        check_length("a parameter's value", value.len(), MAX_PARAMETER_BYTES)?;
        if !self.global_parameters.contains_key(name) {
            check_room("global parameters", self.global_parameters.len(), MAX_GLOBAL_PARAMETERS)?;
        }
        let old = self.global_parameters.insert(name.into(), value.as_str().into());
        Ok(Outcome::of_put(old.as_deref().as_ref(), &value.as_str()))
    }
}
