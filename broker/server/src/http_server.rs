//! The connections of an HTTP listener: what they may hold, and for how long.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use axum::Router;
use axum::body::Bytes;
use axum::extract::ConnectInfo;
use axum::http::{Request, StatusCode};
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::rt::TokioIo;
use hyper_util::service::TowerToHyperService;
use tokio::io::AsyncWriteExt;
use tokio::sync::watch;
use tokio::time::{Instant, sleep_until, timeout};
use warren_api::ErrorBody;

use crate::entrance::{Admission, Entrance};
use crate::tls::Socket;

/// The request line and the headers.
const MAX_HEAD_BYTES: usize = 32 * 1024;
const FIRST_HEAD_TIME: Duration = Duration::from_secs(10);
/// To read an answer and to send the head of the next request.
const NEXT_HEAD_TIME: Duration = Duration::from_secs(60);
const FAREWELL_TIME: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    AwaitsFirstRequest(Instant),
    Answering,
    AwaitsNextRequest(Instant),
    Evicted,
}

/// The connections that may be closed to make room, the one that has been so for longest first.
#[derive(Default)]
struct Expendable {
    by_turn: BTreeMap<u64, watch::Sender<State>>,
    last_turn: u64,
}

/// A connection's claim to stay open. Each of its requests carries it as an extension.
pub struct Seat {
    expendable: Arc<Mutex<Expendable>>,
    turn: Mutex<u64>,
    state: watch::Sender<State>,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Seat {
    /// For a caller that has logged in: its connection is not closed for another's sake before the answer.
    pub fn keep(&self) {
        let turn = *lock(&self.turn);
        lock(&self.expendable).by_turn.remove(&turn);
    }

    fn enter(&self, state: State) {
        self.keep();
        let turn = {
            let mut expendable = lock(&self.expendable);
            expendable.last_turn += 1;
            let turn = expendable.last_turn;
            expendable.by_turn.insert(turn, self.state.clone());
            turn
        };
        *lock(&self.turn) = turn;
        self.state.send_replace(state);
    }

    /// Gives the state in which the connection must end.
    async fn lost(&self) -> State {
        let mut states = self.state.subscribe();
        loop {
            let state = *states.borrow_and_update();
            match state {
                State::Evicted => return state,
                State::Answering => _ = states.changed().await,
                State::AwaitsFirstRequest(deadline) | State::AwaitsNextRequest(deadline) => tokio::select! {
                    biased;
                    _ = states.changed() => {}
                    () = sleep_until(deadline) => return state,
                },
            }
        }
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        self.keep();
    }
}

/// A body that keeps its claim on some limit until the last reference to it is gone.
pub fn counted(body: impl AsRef<[u8]> + Send + 'static, claim: impl Send + 'static) -> Bytes {
    struct Counted<B, C>(B, C);

    impl<B: AsRef<[u8]>, C> AsRef<[u8]> for Counted<B, C> {
        fn as_ref(&self) -> &[u8] {
            self.0.as_ref()
        }
    }

    Bytes::from_owner(Counted(body, claim))
}

pub async fn serve(mut entrance: Entrance, router: Router) {
    let expendable = Arc::<Mutex<Expendable>>::default();
    loop {
        let (socket, peer, admission) = entrance.accept().await;
        // Idle connections and strangers must not keep out a health probe.
        if entrance.is_nearly_full()
            && let Some((_, oldest)) = lock(&expendable).by_turn.pop_first()
        {
            oldest.send_replace(State::Evicted);
        }
        let state = State::AwaitsFirstRequest(Instant::now() + FIRST_HEAD_TIME);
        let seat =
            Seat { expendable: expendable.clone(), turn: Mutex::new(0), state: watch::Sender::new(state) };
        seat.enter(state);
        tokio::spawn(converse(socket, peer, admission, Arc::new(seat), router.clone()));
        // An evicted connection gives up its place only when its task runs.
        tokio::task::yield_now().await;
    }
}

async fn converse(
    mut socket: Socket,
    peer: SocketAddr,
    admission: Admission,
    seat: Arc<Seat>,
    router: Router,
) {
    if let Some(reason) = admission.refusal() {
        return refuse(socket, StatusCode::SERVICE_UNAVAILABLE, "unavailable", reason.to_owned()).await;
    }
    let router = TowerToHyperService::new(router);
    let service = service_fn(|mut request: Request<_>| {
        seat.enter(State::Answering);
        request.extensions_mut().insert(ConnectInfo(peer));
        request.extensions_mut().insert(seat.clone());
        let (answer, seat) = (router.call(request), seat.clone());
        async move {
            let answer = answer.await;
            seat.enter(State::AwaitsNextRequest(Instant::now() + NEXT_HEAD_TIME));
            answer
        }
    });
    let connection = http1::Builder::new()
        .max_buf_size(MAX_HEAD_BYTES)
        .serve_connection(TokioIo::new(&mut socket), service);
    let last_state = tokio::select! {
        _ = connection => None,
        state = seat.lost() => Some(state),
    };
    match last_state {
        None => linger(socket).await,
        Some(State::AwaitsFirstRequest(_)) => {
            let reason = format!("the request's headers did not arrive within {FIRST_HEAD_TIME:?}");
            refuse(socket, StatusCode::REQUEST_TIMEOUT, "timeout", reason).await;
        }
        Some(_) => {}
    }
}

/// Answers whatever the request is or will be.
async fn refuse(mut socket: Socket, status: StatusCode, error: &str, reason: String) {
    let body = serde_json::json!(ErrorBody { error: error.to_owned(), reason, owner: None }).to_string();
    let answer = format!(
        "HTTP/1.1 {status}\r\ncontent-type: application/json\r\ncontent-length: {}\r\nconnection: close\r\n\r\n{body}",
        body.len()
    );
    _ = timeout(FAREWELL_TIME, socket.write_all(answer.as_bytes())).await;
    linger(socket).await;
}

/// Closing with input unread would send a reset, which can destroy the answer that says what was wrong.
async fn linger(mut socket: Socket) {
    let drain = async {
        _ = socket.shutdown().await;
        tokio::io::copy(&mut socket, &mut tokio::io::sink()).await
    };
    _ = timeout(FAREWELL_TIME, drain).await;
}
