//! The roster's invariants, under every interleaving. `scripts/loom` runs these.

use loom::future::block_on;
use loom::sync::atomic::{AtomicBool, Ordering::SeqCst};
use loom::thread;

use super::*;

fn named() -> Work {
    Work::Named(Label::new("work"))
}

#[test]
fn a_roster_is_not_finished_while_work_hands_over_to_another_shard() {
    for (from, to) in [(0, 1), (1, 0)] {
        loom::model(move || {
            let roster = Arc::new(Roster::default());
            let done = Arc::new(AtomicBool::new(false));
            let parent = roster.shards[from].enter(named()).unwrap();
            let worker = thread::spawn({
                let (roster, done) = (roster.clone(), done.clone());
                move || {
                    let child = roster.shards[to].enter(named()).unwrap();
                    drop(parent);
                    done.store(true, SeqCst);
                    drop(child);
                }
            });
            block_on(roster.finished());
            assert!(done.load(SeqCst));
            worker.join().unwrap();
        });
    }
}

#[test]
fn work_that_races_the_end_is_awaited_or_refused() {
    loom::model(|| {
        let roster = Arc::new(Roster::default());
        let over = Arc::new(AtomicBool::new(false));
        let worker = thread::spawn({
            let (roster, over) = (roster.clone(), over.clone());
            move || {
                if let Ok(_ticket) = roster.shards[1].enter(named()) {
                    assert!(!over.load(SeqCst));
                }
            }
        });
        block_on(roster.finished());
        over.store(true, SeqCst);
        worker.join().unwrap();
    });
}

#[test]
fn nested_work_that_races_a_cut_is_named_or_refused() {
    loom::model(|| {
        let roster = Arc::new(Roster::default());
        let worker = thread::spawn({
            let roster = roster.clone();
            move || roster.nest()?.enter(named()).ok()
        });
        let cut = roster.cut();
        let ticket = worker.join().unwrap();
        assert_eq!(cut.len(), usize::from(ticket.is_some()));
        drop(ticket);
        block_on(roster.finished());
    });
}
