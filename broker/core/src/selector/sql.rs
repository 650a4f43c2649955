//! The value of an SQL expression for one message. Logic has three values, and only true selects.

use std::cmp::Ordering;

use warren_protocol::amqp10::Sections;

use super::like::Pattern;
use super::operand::{Field, Operand};
use crate::ids::Millis;

#[derive(Clone, Copy)]
pub enum Operator {
    Or,
    And,
    Equal,
    Unequal,
    Less,
    AtMost,
    Greater,
    AtLeast,
    Add,
    Subtract,
    Multiply,
    Divide,
    Remainder,
}

pub enum Expression {
    Literal(Operand<'static>),
    Field(Field),
    Now,
    Not(Box<Self>),
    IsNull(Box<Self>),
    Like(Box<Self>, Pattern),
    In(Box<Self>, Vec<Self>),
    Binary(Operator, Box<[Self; 2]>),
}

impl Expression {
    pub fn evaluate<'a>(&'a self, message: &Sections<'a>, now: Millis) -> Operand<'a> {
        let value = |inner: &'a Self| inner.evaluate(message, now);
        let known = |inner: &'a Self| Some(value(inner)).filter(|it| *it != Operand::Unknown);
        let truth = match self {
            Self::Literal(operand) => return operand.borrowed(),
            Self::Field(field) => return field.read(message).map_or(Operand::Unknown, Operand::of),
            Self::Now => return Operand::Integer(now.into()),
            Self::Binary(operator, pair) => {
                return operator.apply(&value(&pair[0]), &value(&pair[1])).unwrap_or(Operand::Unknown);
            }
            Self::Not(inner) => value(inner).truth().map(|truth| !truth),
            Self::IsNull(inner) => Some(known(inner).is_none()),
            Self::In(inner, items) => known(inner).map(|it| items.iter().any(|item| value(item).equals(&it))),
            Self::Like(inner, pattern) => match value(inner) {
                Operand::Bytes(bytes) => str::from_utf8(&bytes).ok().map(|text| pattern.matches(text)),
                _ => None,
            },
        };
        truth.map_or(Operand::Unknown, Operand::Bool)
    }
}

impl Operator {
    fn apply(self, left: &Operand<'_>, right: &Operand<'_>) -> Option<Operand<'static>> {
        let ordered = |holds: fn(Ordering) -> bool| Some(Operand::Bool(left.order(right).is_some_and(holds)));
        let decided_by = |decisive: bool| match (left.truth(), right.truth()) {
            (left, right) if left == Some(decisive) || right == Some(decisive) => {
                Some(Operand::Bool(decisive))
            }
            (left, right) => left.and(right).map(Operand::Bool),
        };
        let computed = |exact: fn(i128, i128) -> Option<i128>, rough: fn(f64, f64) -> f64| match (left, right)
        {
            (&Operand::Integer(left), &Operand::Integer(right)) => exact(left, right).map(Operand::Integer),
            _ => Some(Operand::Float(rough(left.as_float()?, right.as_float()?))),
        };
        match self {
            Self::Or => decided_by(true),
            Self::And => decided_by(false),
            _ if *left == Operand::Unknown || *right == Operand::Unknown => None,
            Self::Equal => Some(Operand::Bool(left.equals(right))),
            Self::Unequal => Some(Operand::Bool(!left.equals(right))),
            Self::Less => ordered(Ordering::is_lt),
            Self::AtMost => ordered(Ordering::is_le),
            Self::Greater => ordered(Ordering::is_gt),
            Self::AtLeast => ordered(Ordering::is_ge),
            Self::Add => computed(i128::checked_add, |left, right| left + right),
            Self::Subtract => computed(i128::checked_sub, |left, right| left - right),
            Self::Multiply => computed(i128::checked_mul, |left, right| left * right),
            Self::Divide => {
                Some(Operand::Float(left.as_float()? / right.as_float().filter(|it| *it != 0.0)?))
            }
            Self::Remainder => match (left, right) {
                (&Operand::Integer(left), &Operand::Integer(right)) => {
                    left.checked_rem(right).map(Operand::Integer)
                }
                _ => None,
            },
        }
    }
}
