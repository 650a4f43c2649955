//! The patterns of SQL's LIKE.

/// Steps back that one match may take. Past these it fails, so that a pattern cannot keep a CPU busy.
const MAX_RETRACED: usize = 1 << 20;

#[derive(Clone, Copy, PartialEq)]
enum Piece {
    Exactly(char),
    AnyOne,
    AnyRun,
}

pub struct Pattern(Vec<Piece>);

impl Pattern {
    pub fn new(text: &str, escape: Option<&str>) -> Result<Self, String> {
        let escape: Option<char> =
            escape.map(str::parse).transpose().map_err(|_| "ESCAPE takes one character".to_owned())?;
        let (mut characters, mut pieces) = (text.chars(), Vec::new());
        while let Some(character) = characters.next() {
            pieces.push(match character {
                _ if Some(character) == escape => {
                    Piece::Exactly(characters.next().ok_or("a pattern ends with its escape character")?)
                }
                '%' => Piece::AnyRun,
                '_' => Piece::AnyOne,
                _ => Piece::Exactly(character),
            });
        }
        Ok(Self(pieces))
    }

    pub fn matches(&self, text: &str) -> bool {
        let (mut position, mut rest, mut retraced) = (0, text.chars(), 0);
        // After the latest run: where the pattern goes on, and the text that the run has not taken.
        let mut fallback = None;
        while retraced <= MAX_RETRACED {
            let piece = self.0.get(position).copied();
            if piece == Some(Piece::AnyRun) {
                position += 1;
                fallback = Some((position, rest.clone()));
                continue;
            }
            match (piece, rest.next()) {
                (piece, None) => return piece.is_none(),
                (Some(piece), Some(next)) if piece == Piece::AnyOne || piece == Piece::Exactly(next) => {
                    position += 1
                }
                _ => {
                    let Some((after_run, untaken)) = &mut fallback else { return false };
                    untaken.next();
                    retraced += position - *after_run;
                    (position, rest) = (*after_run, untaken.clone());
                }
            }
        }
        false
    }
}
