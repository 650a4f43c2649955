//! Real `warren` processes on loopback, driven only through client libraries, HTTP and signals.

mod amqp10_client;
mod backup;
mod damage;
mod defaults;
mod everyday;
mod failover;
mod flow;
mod formats;
mod founding;
mod full_disk;
mod harness;
mod membership;
mod queue_state;
mod recovery;
mod storage;
mod strangers;
mod stream_client;
mod stream_failover;
mod stream_replicas;
mod versions;
