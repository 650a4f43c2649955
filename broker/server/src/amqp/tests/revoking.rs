use super::*;

fn permit_reading(rig: &mut Rig, read: &str) {
    let (vhost, user, all) = ("/".to_owned(), "guest".to_owned(), || ".*".to_owned());
    rig.apply(Command::PutPermission { vhost, user, configure: all(), write: all(), read: read.to_owned() });
}

fn set_password(rig: &mut Rig, password: &[u8]) {
    let password_hash = PasswordHash::new(password, [0; 4]);
    rig.apply(Command::PutUser { name: "guest".into(), password_hash, tags: Vec::new(), overlap: None });
}

#[test]
fn a_consumer_that_lost_its_permission_gets_nothing_more() {
    let mut rig = Rig::new();
    let (lost, kept) = (rig.consume(1, "a", false), rig.consume(2, "b", false));
    permit_reading(&mut rig, "b");
    rig.deliver(lost, 1..=1, b"x");
    rig.deliver(kept, 1..=1, b"x");
    assert_eq!(rig.heard(), ["1 channel.close 403", "2 basic.deliver 1"]);
    assert_eq!(rig.asked(), ["1 Close"]);
}

#[test]
fn an_ack_that_crosses_the_revocation_removes_nothing_and_frees_no_parked_delivery() {
    let mut rig = Rig::new();
    BasicQos { prefetch_count: 1, global: true, ..Default::default() }.encode(1, &mut rig.batch);
    let consumer = rig.consume(1, "a", false);
    rig.deliver(consumer, 1..=2, b"x");
    rig.heard();
    permit_reading(&mut rig, "b");
    BasicAck { delivery_tag: 1, multiple: false }.encode(1, &mut rig.batch);
    rig.send();
    assert_eq!(rig.heard(), ["1 channel.close 403"]);
    assert_eq!(rig.asked(), ["1 Fail 1-1", "1 Return 2-2", "1 Close"]);
}

#[test]
fn a_get_that_is_under_way_brings_nothing() {
    let mut rig = Rig::new();
    BasicGet { queue: b"a", no_ack: true }.encode(1, &mut rig.batch);
    rig.send();
    let Op::Get { consumer } = rig.requests[0].op else { panic!() };
    permit_reading(&mut rig, "b");
    rig.deliver(consumer, 1..=1, b"x");
    rig.answer_first(Reply::Counts { ready: 0, consumers: 0 });
    assert_eq!(rig.heard(), ["1 channel.close 403"]);
    assert_eq!(rig.asked(), ["1 Close"]);
}

#[test]
fn a_user_that_is_made_anew_between_two_looks_is_another_user() {
    let mut rig = Rig::new();
    rig.apply(Command::DeleteUser { name: "guest".into() });
    set_password(&mut rig, b"another");
    permit_reading(&mut rig, ".*");
    rig.pass(Duration::ZERO);
    assert_eq!(rig.heard(), ["0 connection.close 320"]);
}

#[test]
fn a_new_password_and_a_loaded_snapshot_end_nothing() {
    let mut rig = Rig::new();
    let consumer = rig.consume(1, "a", false);
    set_password(&mut rig, b"another");
    rig.pass(Duration::ZERO);
    rig.metadata = Arc::new(Metadata::restore(&rig.metadata.snapshot()).unwrap());
    rig.deliver(consumer, 1..=1, b"x");
    assert_eq!(rig.heard(), ["1 basic.deliver 1"]);
}
