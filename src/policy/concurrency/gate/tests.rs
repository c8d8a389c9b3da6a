use super::*;
use crate::policy::{MILLISECOND, SECOND};

type Named = Gate<&'static str>;

fn fixed(limit: u32) -> Settings {
    Settings { limit: Limit::Fixed(limit), max_wait: Some(SECOND), max_waiters: 2 }
}

fn admit(gate: &mut Named, now: Micros) -> Pass {
    match gate.arrive(now, Arrival::default(), || "unexpected waiter") {
        Admission::Admitted(pass) => pass,
        other => panic!("{other:?}"),
    }
}

fn enqueue(gate: &mut Named, priority: Priority, caller: u64, name: &'static str) -> (Ticket, Option<&'static str>) {
    match gate.arrive(0, Arrival { priority, caller, ..Arrival::default() }, || name) {
        Admission::Queued { ticket, displaced, .. } => (ticket, displaced),
        other => panic!("{other:?}"),
    }
}

/// Fills the gate, is refused once, and gets every answer `latency` later. Returns the new time.
fn saturate(gate: &mut Named, now: Micros, latency: Micros, outcome: Outcome) -> Micros {
    let mut passes = Vec::new();
    while let Admission::Admitted(pass) = gate.arrive(now, Arrival::default(), || "") {
        passes.push(pass);
    }
    for pass in passes {
        gate.answer(now + latency, pass, outcome);
        gate.release(pass);
    }
    now + latency
}

fn adaptive(min: u32, max: u32) -> Named {
    Gate::new(Settings { limit: Limit::Adaptive { min, max }, max_wait: Some(0), ..Settings::default() })
}

#[test]
fn a_fixed_permit_lasts_until_the_body_ends() {
    let mut gate = Gate::new(fixed(1));
    let pass = admit(&mut gate, 0);
    enqueue(&mut gate, Priority::Low, 0, "next");
    gate.answer(1, pass, Outcome::Answered);
    assert_eq!(gate.next_turn(1), None);
    gate.release(pass);
    assert!(matches!(gate.next_turn(2), Some(Turn::Admitted("next", _))));
    assert_eq!(gate.in_flight(), 1);
}

#[test]
fn bodies_leave_an_adaptive_gate_open_up_to_its_max() {
    let mut gate = adaptive(3, 100);
    for _ in 0..100 {
        let pass = admit(&mut gate, 0);
        gate.answer(0, pass, Outcome::Answered);
    }
    assert_eq!(gate.arrive(0, Arrival::default(), || ""), Admission::Refused);
}

#[test]
fn a_waiter_at_its_deadline_is_not_admitted() {
    let mut gate = Gate::new(fixed(1));
    let pass = admit(&mut gate, 0);
    enqueue(&mut gate, Priority::Critical, 0, "stale");
    gate.release(pass);
    assert_eq!(gate.next_turn(SECOND), Some(Turn::Expired("stale")));
    assert_eq!(gate.in_flight(), 0);
}

#[test]
fn an_arrival_does_not_overtake_a_waiter_and_a_ticket_works_once() {
    let mut gate = Gate::new(fixed(1));
    let pass = admit(&mut gate, 0);
    let (first, _) = enqueue(&mut gate, Priority::Normal, 0, "first");
    gate.release(pass);
    let (second, _) = enqueue(&mut gate, Priority::Normal, 0, "second");
    assert!(matches!(gate.next_turn(0), Some(Turn::Admitted("first", _))));
    assert_eq!([first, second, second].map(|ticket| gate.cancel(0, ticket)), [None, Some("second"), None]);
}

#[test]
fn a_full_queue_sheds_the_least_deserving() {
    let mut gate = Gate::new(fixed(0));
    enqueue(&mut gate, Priority::Normal, 1, "heavy, old");
    enqueue(&mut gate, Priority::Low, 2, "low");
    assert_eq!(enqueue(&mut gate, Priority::Normal, 1, "heavy, new").1, Some("low"));
    assert_eq!(enqueue(&mut gate, Priority::Normal, 3, "light").1, Some("heavy, old"));
    assert_eq!(
        gate.arrive(0, Arrival { priority: Priority::Low, caller: 4, ..Arrival::default() }, || "low"),
        Admission::Refused
    );
    assert_eq!(Priority::ALL.map(|priority| gate.waiting(priority)), [0, 2, 0]);
}

#[test]
fn reconfiguring_keeps_permits_waiters_and_what_was_learned() {
    let mut gate = Gate::new(fixed(1));
    admit(&mut gate, 0);
    enqueue(&mut gate, Priority::Normal, 0, "kept");
    gate.reconfigure(fixed(2));
    assert!(matches!(gate.next_turn(0), Some(Turn::Admitted("kept", _))));
    assert_eq!(gate.in_flight(), 2);

    let mut gate = adaptive(3, 200);
    (0..40).fold(0, |now, _| saturate(&mut gate, now, SECOND, Outcome::Answered));
    let learned = gate.limit();
    gate.reconfigure(Settings::default());
    assert!(learned > 100);
    assert_eq!((gate.limit(), gate.max_wait()), (learned, 4 * SECOND));
}

#[test]
fn contradictory_bounds_yield_to_max() {
    let mut gate = adaptive(50, 5);
    (0..40).fold(0, |now, _| saturate(&mut gate, now, SECOND, Outcome::Answered));
    assert_eq!(gate.limit(), 5);
}

#[test]
fn timeouts_never_raise_the_limit_and_it_recovers_soon_after_them() {
    let mut gate = adaptive(3, 200);
    let initial = gate.limit();
    let now = (0..40).fold(0, |now, _| saturate(&mut gate, now, 30 * SECOND, Outcome::TimedOut));
    assert!(gate.limit() <= initial);
    (0..50).fold(now, |now, _| saturate(&mut gate, now, 20 * MILLISECOND, Outcome::Answered));
    assert!(gate.limit() > 100);
}

#[test]
fn failures_teach_nothing() {
    let mut gate = adaptive(3, 200);
    let initial = gate.limit();
    (0..40).fold(0, |now, _| saturate(&mut gate, now, 50, Outcome::Excused));
    gate.reconfigure(Settings::default());
    assert_eq!((gate.limit(), gate.max_wait()), (initial, Named::new(Settings::default()).max_wait()));
}

proptest::proptest! {
    #[test]
    fn whatever_happens_every_waiter_comes_out_once_and_no_place_is_left_behind(
        steps in proptest::collection::vec((0..8_u8, 0..1_000_usize, 0..200 * MILLISECOND), 0..400),
    ) {
        let mut gate = Gate::new(Settings { limit: Limit::Adaptive { min: 1, max: 40 }, max_wait: None, max_waiters: 10 });
        let (mut now, mut passes, mut tickets) = (SECOND, Vec::new(), std::collections::BTreeMap::new());
        for (id, (action, choice, pause)) in steps.into_iter().enumerate() {
            now += pause * u64::from(choice % 4 == 0);
            let chosen = passes.get(choice % passes.len().max(1)).copied();
            match (action, chosen) {
                (0, Some(pass)) => gate.leave(now, pass),
                (1, Some(pass)) => gate.start_stream(pass),
                (2 | 3, Some(pass)) => {
                    let outcomes = [Outcome::Answered, Outcome::Answered, Outcome::TimedOut, Outcome::Cancelled, Outcome::Excused];
                    gate.answer(now, pass, outcomes[choice % 5]);
                    gate.release(pass);
                    passes.retain(|other| *other != pass);
                }
                _ => {
                    let endpoint = Endpoint::new(0, "GET", ["/a", "/b", "/b/c"][choice % 3]);
                    let arrival = Arrival { priority: Priority::ALL[choice % 7 % 3], caller: choice as u64 % 5, endpoint };
                    match gate.arrive(now, arrival, || id) {
                        Admission::Admitted(pass) => passes.push(pass),
                        Admission::Queued { ticket, displaced, .. } => {
                            tickets.insert(id, ticket);
                            assert!(displaced.is_none_or(|displaced| tickets.remove(&displaced).is_some()));
                        }
                        Admission::Refused => {}
                    }
                }
            }
            while let Some(turn) = gate.next_turn(now) {
                let (Turn::Admitted(id, _) | Turn::Expired(id)) = turn;
                assert!(tickets.remove(&id).is_some());
                if let Turn::Admitted(_, pass) = turn {
                    passes.push(pass);
                }
            }
            assert!(gate.in_flight() as usize == passes.len() && passes.len() <= 40 && tickets.len() <= 10);
        }
        for (id, ticket) in tickets {
            assert_eq!(gate.cancel(now, ticket), Some(id));
        }
        for pass in passes {
            gate.release(pass);
        }
        assert!(!gate.has_waiters() && (0..CLASSES).all(|class| gate.places.in_class(class) + gate.places.callers(class) as u32 == 0));
    }
}
