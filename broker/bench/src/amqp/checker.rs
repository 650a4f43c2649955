//! Whether each message reaches exactly its queues: once, whole and in order.

use anyhow::{Context, Result};

use super::Plan;
use crate::body::Bodies;

pub struct Checker<'a> {
    plan: &'a Plan,
    bodies: Bodies,
    /// One for each strand of each queue.
    lanes: Vec<Lane>,
    pub received: u64,
    /// Known once the last message has come, which may be before those of other lanes.
    total: Option<u64>,
}

#[derive(Clone, Default)]
struct Lane {
    /// The plan's routes that lead here.
    routes: Vec<u64>,
    next: usize,
    /// The number of the message that began this lane's present turn through the routes.
    turn_start: u64,
}

impl<'a> Checker<'a> {
    pub fn new(plan: &'a Plan) -> Self {
        let mut lanes = vec![Lane::default(); plan.queues.len() * plan.strands];
        for (index, route) in plan.routes.iter().enumerate() {
            for queue in route.queues.clone() {
                lanes[queue * plan.strands + index % plan.strands].routes.push(index as u64);
            }
        }
        Self { plan, bodies: Bodies::new(plan.body_bytes), lanes, received: 0, total: None }
    }

    /// Tells whether everything has now arrived.
    #[inline]
    pub fn accept(&mut self, queue: usize, body: &[u8]) -> Result<bool> {
        let stamp = self.bodies.read(body)?;
        let lane =
            (self.lanes.get_mut(queue * self.plan.strands + stamp.number as usize % self.plan.strands))
                .filter(|lane| !lane.routes.is_empty())
                .with_context(|| format!("message {} came to the wrong queue", stamp.number))?;
        stamp.expect(lane.turn_start + lane.routes[lane.next])?;
        lane.next += 1;
        if lane.next == lane.routes.len() {
            lane.next = 0;
            lane.turn_start += self.plan.routes.len() as u64;
        }
        self.received += 1;
        if stamp.last {
            self.total = Some(self.plan.deliveries(stamp.number + 1));
        }
        Ok(self.total == Some(self.received))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::amqp::TRANSIENT;

    /// Three messages were sent. `expected` is whether all have arrived, or `None` for an error.
    #[track_caller]
    fn check(plan: &Plan, queues_and_numbers: &[(usize, usize)], expected: Option<bool>) {
        let mut maker = Bodies::new(16);
        let bodies = [false, false, true].map(|last| maker.make(last).to_vec());
        let mut checker = Checker::new(plan);
        let mut deliveries = queues_and_numbers.iter();
        let done = deliveries.try_fold(false, |_, &(queue, number)| checker.accept(queue, &bodies[number]));
        assert_eq!(done.ok(), expected);
    }

    #[test]
    fn each_queue_gets_its_own_messages_in_order() {
        let mut plan = Plan::new(vec![String::new(); 3], 16);
        plan.route("", "", &TRANSIENT, 0..1);
        plan.route("", "", &TRANSIENT, 0..2);
        check(&plan, &[(0, 0), (0, 1), (0, 2), (1, 1)], Some(true));
        check(&plan, &[(0, 0), (0, 1), (0, 2)], Some(false));
        check(&plan, &[(0, 0), (0, 2)], None);
        check(&plan, &[(1, 1), (1, 1)], None);
        check(&plan, &[(1, 0)], None);
        check(&plan, &[(2, 0)], None);
    }

    #[test]
    fn strands_may_overtake_each_other_but_not_themselves() {
        let plan = Plan::stranded("", 16, &[*TRANSIENT; 2]);
        check(&plan, &[(0, 1), (0, 0), (0, 2)], Some(true));
        check(&plan, &[(0, 1), (0, 2)], None);
    }
}
