use std::collections::VecDeque;

use super::*;

const COUNT: u64 = 3_000;
const IN_FLIGHT: usize = 200;

#[tokio::test]
async fn a_leader_that_dies_under_load_is_only_a_pause() {
    let mut cluster = Cluster::start(3).await;
    cluster[0].client().await.declare("q", Kind::Quorum).await;
    cluster.expect_members(0, "q", &[0, 1, 2]).await;
    assert_eq!(cluster.leader(1, "q").await, 0);
    let mut publisher = Peer::connect(&cluster[1].listeners()["amqp"].to_string()).await;
    let mut consumer = Peer::connect(&cluster[2].listeners()["amqp"].to_string()).await;
    let (mut sender, mut receiver) = (publisher.sender("q").await, consumer.receiver("q").await);

    let publish = async {
        let mut outcomes = VecDeque::new();
        for number in 0..COUNT {
            outcomes.push_back(soon("credit", sender.send_batchable(numbered(number, 1024))).await.unwrap());
            if number == COUNT / 3 {
                cluster[0].kill();
            }
            let kept = if number + 1 == COUNT { 0 } else { IN_FLIGHT };
            while outcomes.len() > kept {
                assert!(soon("an outcome", outcomes.pop_front().unwrap()).await.unwrap().is_accepted());
            }
        }
    };
    let consume = async {
        for number in 0..COUNT {
            let delivery = next(&mut receiver).await;
            assert_eq!(number_of(&delivery), number);
            receiver.accept(&delivery).await.unwrap();
        }
    };
    tokio::join!(publish, consume);
    cluster.queue(1, "q", |queue| queue.messages == Some(0)).await;
}
