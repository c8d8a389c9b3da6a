use super::*;

const ENDPOINT: fn() -> Endpoint = || Endpoint::new(0, "GET", "/");
const USUAL: Micros = 20 * MILLISECOND;

/// Sends one request after another, round robin.
struct Pool {
    detector: Detector,
    now: Micros,
    turn: u64,
    servers: u64,
}

impl Pool {
    fn new(servers: u64) -> Self {
        let mut detector = Detector::default();
        detector.set_servers((0..servers).map(|id| (id, 1)));
        let mut pool = Self { detector, now: SECOND, turn: 0, servers };
        pool.send(50, |_| (USUAL, Ending::Answered));
        pool
    }

    /// `serve` says how long a server takes, and how that ends. Gives how many requests each server got.
    fn send(&mut self, requests: usize, serve: impl Fn(u64) -> (Micros, Ending)) -> Vec<usize> {
        let mut counts = vec![0; self.servers as usize];
        while counts.iter().sum::<usize>() < requests {
            self.turn += 1;
            let server = self.turn % self.servers;
            if !self.detector.admits(self.now, server, Candidate::default()) {
                continue;
            }
            counts[server as usize] += 1;
            let (mut tried, (latency, ending)) = (self.detector.start(self.now, server, ENDPOINT()), serve(server));
            self.now += latency;
            self.detector.check(self.now, &mut tried);
            self.detector.end(self.now, tried, ending);
        }
        counts
    }

    fn symptoms(&self) -> Vec<Option<Symptom>> {
        (0..self.servers).map(|id| self.detector.ejection(id).map(|ejection| ejection.symptom)).collect()
    }
}

fn first_is(latency: Micros, ending: Ending) -> impl Fn(u64) -> (Micros, Ending) {
    move |server| if server == 0 { (latency, ending) } else { (USUAL, Ending::Answered) }
}

#[test]
fn a_sick_server_gets_only_probes_until_it_is_well() {
    for (latency, ending, symptom) in [
        (MILLISECOND, Ending::Failed, Symptom::Failing),
        (10 * USUAL, Ending::Failed, Symptom::Failing),
        (10 * USUAL, Ending::TimedOut, Symptom::Silent),
        (10 * USUAL, Ending::Answered, Symptom::Slow),
        (10 * USUAL, Ending::Cancelled, Symptom::Silent),
    ] {
        let mut pool = Pool::new(3);
        pool.send(9, first_is(latency, ending));
        assert!(pool.symptoms()[0].is_some(), "{symptom:?}");
        let counts = pool.send(1_000, first_is(latency, ending));
        assert!((5..20).contains(&counts[0]) && counts[1].abs_diff(counts[2]) <= 1, "{counts:?}");
        assert_eq!(pool.symptoms(), [Some(symptom), None, None]);
        pool.send(200, first_is(USUAL, Ending::Answered));
        assert_eq!(pool.symptoms(), [None; 3]);
    }
}

#[test]
fn servers_that_are_all_sick_alike_stay_in() {
    for sickness in [(MILLISECOND, Ending::Failed), (20 * USUAL, Ending::Answered), (20 * USUAL, Ending::Cancelled)] {
        assert_eq!(Pool::new(4).send(400, |_| sickness), [100; 4]);
    }
}

#[test]
fn a_server_that_refuses_everything_quickly_is_no_proof_that_the_others_are_sick() {
    let serve = |server| (MILLISECOND, if server == 0 { Ending::Excused } else { Ending::Failed });
    assert_eq!(Pool::new(3).send(300, serve), [100; 3]);
}

#[test]
fn a_request_that_cannot_be_risked_is_a_probe_only_if_no_other_comes() {
    let mut pool = Pool::new(2);
    pool.send(6, first_is(MILLISECOND, Ending::Failed));
    let (precious, soon) = (Candidate { is_precious: true, ..Candidate::default() }, pool.now + 500 * MILLISECOND);
    assert!(!pool.detector.admits(soon, 0, precious));
    assert!(pool.detector.admits(soon + SECOND, 0, precious));
}

#[test]
fn a_server_that_stays_in_the_pool_keeps_its_record() {
    let mut pool = Pool::new(3);
    pool.send(9, first_is(MILLISECOND, Ending::Failed));
    pool.detector.set_servers([(0, 1), (2, 5)].into_iter());
    assert_eq!(pool.symptoms(), [Some(Symptom::Failing), None, None]);
}
