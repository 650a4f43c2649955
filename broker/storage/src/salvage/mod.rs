//! What salvage needs of the files: reading past damage, and replacing files as one step.

mod replacement;

pub use replacement::{Replacement, finish, is_unfinished};

use crate::{Result, StorageError};

/// Tells damage, which salvage goes past, from the errors that stop it.
pub fn damage_in<T>(result: Result<T>) -> Result<Result<T>> {
    match result {
        Err(error @ StorageError::Damaged { .. }) => Ok(Err(error)),
        result => result.map(Ok),
    }
}
