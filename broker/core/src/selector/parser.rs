//! From tokens to an expression. Each function takes one level of precedence, the loosest first.

use std::iter::Peekable;
use std::vec::IntoIter;

use super::lexer::Token;
use super::like::Pattern;
use super::operand::Operand;
use super::sql::{Expression, Operator};

type Parsed = Result<Expression, String>;

const COMPARISONS: [(&str, Operator); 7] = [
    ("=", Operator::Equal),
    ("<>", Operator::Unequal),
    ("!=", Operator::Unequal),
    ("<", Operator::Less),
    ("<=", Operator::AtMost),
    (">", Operator::Greater),
    (">=", Operator::AtLeast),
];

pub fn parse(tokens: Vec<Token>) -> Parsed {
    let mut parser = Parser(tokens.into_iter().peekable());
    let expression = parser.disjunction()?;
    if parser.0.next().is_some() {
        Err("the expression goes on after its end".to_owned())
    } else {
        Ok(expression)
    }
}

struct Parser(Peekable<IntoIter<Token>>);

impl Parser {
    fn takes(&mut self, wanted: &str) -> bool {
        self.0.next_if(|token| matches!(token, Token::Fixed(text) if *text == wanted)).is_some()
    }

    fn expect(&mut self, wanted: &str) -> Result<(), String> {
        if self.takes(wanted) { Ok(()) } else { Err(format!("expected {wanted}")) }
    }

    fn text(&mut self) -> Result<String, String> {
        if let Some(Token::Text(text)) = self.0.next() {
            Ok(text)
        } else {
            Err("expected a string".to_owned())
        }
    }

    fn chain(&mut self, operators: &[(&str, Operator)], operand: fn(&mut Self) -> Parsed) -> Parsed {
        let mut left = operand(self)?;
        while let Some(&(_, operator)) = operators.iter().find(|(sign, _)| self.takes(sign)) {
            left = Expression::Binary(operator, Box::new([left, operand(self)?]));
        }
        Ok(left)
    }

    fn disjunction(&mut self) -> Parsed {
        self.chain(&[("OR", Operator::Or)], |it| it.chain(&[("AND", Operator::And)], Self::negation))
    }

    fn negation(&mut self) -> Parsed {
        if self.takes("NOT") { Ok(Expression::Not(self.negation()?.into())) } else { self.predicate() }
    }

    fn predicate(&mut self) -> Parsed {
        let subject = Box::new(self.chain(&COMPARISONS, Self::sum)?);
        let (is_null_test, is_negated) = (self.takes("IS"), self.takes("NOT"));
        let test = if is_null_test {
            self.expect("NULL")?;
            Expression::IsNull(subject)
        } else if self.takes("LIKE") {
            let (pattern, escape) = (self.text()?, self.takes("ESCAPE").then(|| self.text()).transpose()?);
            Expression::Like(subject, Pattern::new(&pattern, escape.as_deref())?)
        } else if self.takes("IN") {
            Expression::In(subject, self.list()?)
        } else if is_negated {
            return Err("expected LIKE or IN".to_owned());
        } else {
            *subject
        };
        Ok(if is_negated { Expression::Not(test.into()) } else { test })
    }

    fn list(&mut self) -> Result<Vec<Expression>, String> {
        self.expect("(")?;
        let mut items = vec![self.sum()?];
        while self.takes(",") {
            items.push(self.sum()?);
        }
        self.expect(")").map(|()| items)
    }

    fn sum(&mut self) -> Parsed {
        self.chain(&[("+", Operator::Add), ("-", Operator::Subtract)], |it| {
            it.chain(
                &[("*", Operator::Multiply), ("/", Operator::Divide), ("%", Operator::Remainder)],
                Self::atom,
            )
        })
    }

    fn atom(&mut self) -> Parsed {
        let zero = Expression::Literal(Operand::Integer(0));
        Ok(match self.0.next() {
            Some(Token::Literal(operand)) => Expression::Literal(operand),
            Some(Token::Text(text)) => Expression::Literal(Operand::Bytes(text.into_bytes().into())),
            Some(Token::Field(field)) => Expression::Field(field),
            Some(Token::Fixed("+")) => Expression::Binary(Operator::Add, Box::new([zero, self.atom()?])),
            Some(Token::Fixed("-")) => Expression::Binary(Operator::Subtract, Box::new([zero, self.atom()?])),
            Some(Token::Fixed("UTC")) => {
                self.expect("(").and_then(|()| self.expect(")")).map(|()| Expression::Now)?
            }
            Some(Token::Fixed("(")) => {
                let inner = self.disjunction()?;
                self.expect(")").map(|()| inner)?
            }
            Some(Token::Fixed(other)) => return Err(format!("unexpected {other}")),
            None => return Err("the expression ends too soon".to_owned()),
        })
    }
}
