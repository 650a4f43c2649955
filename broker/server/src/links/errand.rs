//! What the relay asks of each kind of link.

use futures::future::BoxFuture;

use super::client::{Client, Message, Result};
use super::load::Load;

pub enum Fate {
    Forward(Message),
    Discard,
    /// It goes back to the source when the connection closes. No later message may be taken.
    Leave,
}

#[derive(PartialEq)]
pub enum Course {
    Continue,
    WithholdAcks,
    Reconnect,
    Finish,
}

pub type Opening<T> = BoxFuture<'static, Result<(Client, T)>>;

pub trait Errand: Send {
    /// What opening the source has found out.
    type Opened: Send + 'static;

    fn open_source(&self) -> Opening<Self::Opened>;
    fn open_destination(&self) -> Opening<()>;
    fn begin(&mut self, source: &mut Client, opened: Self::Opened, load: &Load);
    fn take(&mut self, message: Message, source: &Client, destination_uri: &str) -> Result<Fate>;
    /// Called after anything has happened, while the source is open.
    fn steer(&mut self, source: &mut Client, load: &Load) -> Course;
    /// Ends when there may be something to steer. Cancel-safe.
    fn stirred(&mut self) -> impl Future<Output = ()> + Send;
    fn routing(&self) -> Routing;

    /// Whether the source delivers again what was not settled.
    fn is_redelivered(&self) -> bool {
        true
    }
}

/// What it means if a message has no route.
#[derive(Clone, Copy, PartialEq)]
pub enum Routing {
    NobodyWantsIt,
    AwaitBinding,
    QueueIsGone,
}
