use futures::FutureExt;

use super::*;

const LARGE: usize = 2 * limits::FRAME_MAX as usize;

impl Rig {
    fn can_admit_all(&self) -> bool {
        self.connection.context.node.memory.try_admit(usize::MAX).is_some()
    }

    fn collect_permit(&mut self) {
        let permit = self.connection.context.admission.granted().now_or_never().flatten().unwrap();
        self.step(|connection| {
            for ticket in connection.context.on_admitted(permit) {
                connection.on_answer(ticket, Answer::Queue(Reply::Done));
            }
        });
    }
}

#[test]
fn a_large_message_waits_for_memory_and_for_an_alarm_and_keeps_the_memory_until_it_is_answered() {
    let mut rig = Rig::new();
    let others = rig.connection.context.node.memory.try_admit(usize::MAX).unwrap();
    rig.publish(1, "a", false, &[0; LARGE]);
    rig.publish(2, "b", false, b"small");
    rig.send();
    assert_eq!(rig.asked(), ["2 publish 1"]);
    assert!(!rig.connection.wants_input());
    rig.answer(Reply::Done);

    drop(others);
    rig.connection.context.alarm = Some("low on memory");
    rig.collect_permit();
    assert_eq!(rig.asked(), NOTHING);
    assert_eq!(rig.heard(), ["0 connection.blocked"]);
    rig.connection.context.alarm = None;
    rig.collect_permit();
    assert_eq!(rig.asked(), ["1 publish 1"]);
    assert!(!rig.can_admit_all());
    rig.answer(Reply::Done);
    assert!(rig.can_admit_all() && rig.connection.wants_input());
}

#[test]
fn a_message_whose_queue_never_answers_gives_up_its_turn() {
    let mut rig = Rig::new();
    rig.publish(1, "a", false, &[0; LARGE]);
    rig.send();
    assert!(!rig.can_admit_all());
    rig.pass(limits::ADMISSION_TIME);
    assert!(rig.can_admit_all());
}
