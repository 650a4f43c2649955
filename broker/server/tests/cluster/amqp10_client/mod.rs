//! fe2o3-amqp, used as applications use it. The tests start a node, unless BROKER_AMQP names a running broker, as
//! `broker/tests/rabbitmq` does.

mod failover;
mod messages;

use fe2o3_amqp::connection::ConnectionHandle;
use fe2o3_amqp::session::SessionHandle;
use fe2o3_amqp::types::messaging::{Body, Message};
use fe2o3_amqp::types::primitives::{Binary, Value};
use fe2o3_amqp::{Connection, Delivery, Receiver, Sender, Session};

use crate::harness::{Client, Cluster, Kind, soon};

struct Peer {
    connection: ConnectionHandle<()>,
    session: SessionHandle<()>,
}

impl Peer {
    async fn connect(address: &str) -> Self {
        let uri = format!("amqp://guest:guest@{address}");
        let mut connection = soon("a connection", Connection::open("test", uri.as_str())).await.unwrap();
        let session = Session::begin(&mut connection).await.unwrap();
        Self { connection, session }
    }

    async fn sender(&mut self, queue: &str) -> Sender {
        Sender::attach(&mut self.session, format!("to-{queue}"), format!("/queues/{queue}")).await.unwrap()
    }

    async fn receiver(&mut self, queue: &str) -> Receiver {
        Receiver::attach(&mut self.session, format!("from-{queue}"), format!("/queues/{queue}"))
            .await
            .unwrap()
    }
}

struct Broker {
    peer: Peer,
    /// For topology, which fe2o3-amqp does not manage.
    client: Client,
    /// A name of the test's own.
    queue: String,
    _cluster: Option<Cluster>,
}

impl Broker {
    async fn with_queue(kind: Kind) -> Self {
        let (address, cluster) = match std::env::var("BROKER_AMQP") {
            Ok(list) => (list.split(',').next().unwrap().to_owned(), None),
            Err(_) => {
                let cluster = Cluster::start(1).await;
                (cluster[0].listeners()["amqp"].to_string(), Some(cluster))
            }
        };
        let client = Client::connect(&format!("amqp://guest:guest@{address}/%2f")).await.unwrap();
        let queue = format!("test-{}", fastrand::u64(..));
        client.declare(&queue, kind).await;
        Self { peer: Peer::connect(&address).await, client, queue, _cluster: cluster }
    }
}

/// Its body begins with the number, and has this size.
fn numbered(number: u64, size: usize) -> Message<fe2o3_amqp::types::messaging::Data> {
    let mut body = number.to_be_bytes().to_vec();
    body.resize(size, number as u8);
    Message::builder().data(Binary::from(body)).build()
}

async fn next(receiver: &mut Receiver) -> Delivery<Body<Value>> {
    soon("a delivery", receiver.recv()).await.unwrap()
}

fn bytes_of(delivery: &Delivery<Body<Value>>) -> &[u8] {
    let Body::Data(sections) = delivery.body() else { panic!("the body is not data") };
    &sections[0].0
}

fn number_of(delivery: &Delivery<Body<Value>>) -> u64 {
    u64::from_be_bytes(*bytes_of(delivery).first_chunk().unwrap())
}
