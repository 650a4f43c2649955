use fe2o3_amqp::link::receiver::CreditMode;
use fe2o3_amqp::types::messaging::{ApplicationProperties, Modified, Properties};

use super::*;

#[tokio::test]
async fn thousands_of_messages_and_a_large_one_arrive_in_order() {
    const COUNT: u64 = 5_000;
    let size = |number| if number == 7 { 1 << 20 } else { 16 };
    let Broker { mut peer, queue, _cluster, .. } = Broker::with_queue(Kind::Quorum).await;
    let (mut sender, mut outcomes) = (peer.sender(&queue).await, Vec::new());
    for number in 0..COUNT {
        outcomes.push(soon("credit", sender.send_batchable(numbered(number, size(number)))).await.unwrap());
    }
    for outcome in outcomes {
        assert!(soon("an outcome", outcome).await.unwrap().is_accepted());
    }
    let mut receiver = peer.receiver(&queue).await;
    for number in 0..COUNT {
        let delivery = next(&mut receiver).await;
        assert_eq!((number_of(&delivery), bytes_of(&delivery).len()), (number, size(number)));
        receiver.accept(&delivery).await.unwrap();
    }
    sender.close().await.unwrap();
    receiver.close().await.unwrap();
    peer.session.end().await.unwrap();
    peer.connection.close().await.unwrap();
}

#[tokio::test]
async fn a_value_and_its_properties_come_back_as_they_were_sent() {
    let Broker { mut peer, queue, _cluster, .. } = Broker::with_queue(Kind::Classic).await;
    let properties = Properties::builder().message_id(7_u64).subject("paid").group_sequence(3).build();
    let own = ApplicationProperties::builder().insert("cents", 1_250_u16).build();
    let value = Value::List(vec![Value::Char('é'), Value::Double(0.5.into())]);
    let message = Message::builder().properties(properties.clone()).application_properties(own.clone());
    let mut sender = peer.sender(&queue).await;
    assert!(sender.send(message.value(value.clone()).build()).await.unwrap().is_accepted());

    let received = next(&mut peer.receiver(&queue).await).await.into_message();
    assert_eq!((received.properties, received.application_properties), (Some(properties), Some(own)));
    assert!(matches!(received.body, Body::Value(body) if body.0 == value));
}

#[tokio::test]
async fn with_manual_credit_only_a_failed_delivery_is_counted() {
    let Broker { mut peer, client, queue, _cluster } = Broker::with_queue(Kind::Quorum).await;
    client.publish(&queue, 0..1).await;
    let link = Receiver::builder().name("manual").source(format!("/queues/{queue}"));
    let mut receiver = link.credit_mode(CreditMode::Manual).attach(&mut peer.session).await.unwrap();
    let mut counts = Vec::new();
    for failed in [false, true, false] {
        receiver.set_credit(1).await.unwrap();
        let delivery = next(&mut receiver).await;
        counts.push(delivery.message().header.as_ref().unwrap().delivery_count);
        let modified =
            Modified { delivery_failed: Some(failed), undeliverable_here: None, message_annotations: None };
        receiver.modify(&delivery, modified).await.unwrap();
    }
    assert_eq!(counts, [0, 0, 1]);
}
