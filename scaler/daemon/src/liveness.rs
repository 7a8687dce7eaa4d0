//! Notices a scaler that runs but can no longer work.

use std::{convert::Infallible, future::poll_fn, pin::pin, time::Duration};

use futures::{StreamExt, stream::FuturesUnordered};
use tokio::{sync::Notify, time::timeout};

/// Twice the longest timeout of any request. An idle loop is woken far more often, whenever a watch ends.
pub const STUCK_AFTER: Duration = Duration::from_secs(120);

/// Runs `work` until nothing that it waits for has happened for [`STUCK_AFTER`].
/// Every request that ends wakes it, so any number of slow or failing ones may follow each other.
pub async fn until_stuck(work: impl Future<Output = Infallible>) {
    let woken = Notify::new();
    let mut work = pin!(work);
    // This gives it a waker of its own, so what wakes the rest of the task does not count.
    let mut work = FuturesUnordered::from_iter([poll_fn(|context| {
        woken.notify_one();
        work.as_mut().poll(context)
    })]);
    let stuck = async { while timeout(STUCK_AFTER, woken.notified()).await.is_ok() {} };
    tokio::select! {
        biased;
        _ = work.next() => {}
        () = stuck => {}
    }
}

/// tokio would let the other tasks go on. Every step can be taken up again by the next start.
pub fn exit_on_panic() {
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        report(panic);
        std::process::exit(101);
    }));
}

#[cfg(test)]
mod tests {
    use std::{future::pending, process::Command};

    use tokio::time::{Instant, sleep};

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn slow_requests_in_a_row_are_not_stuck_but_one_that_never_ends_is() {
        let began = Instant::now();
        let work = async {
            for _ in 0..100 {
                sleep(Duration::from_secs(60)).await;
            }
            pending().await
        };
        let election = async {
            for _ in 0..10_000 {
                sleep(Duration::from_secs(3)).await;
            }
        };
        tokio::select! {
            () = until_stuck(work) => {}
            () = election => {}
        }
        assert_eq!(began.elapsed().as_secs(), 100 * 60 + 120);
    }

    #[tokio::test]
    async fn a_panic_in_any_task_ends_the_process() {
        const CHILD: &str = "MUSTER_TEST_PANICS";
        if std::env::var_os(CHILD).is_some() {
            exit_on_panic();
            tokio::spawn(async { panic!("in a task") }).await.unwrap_err();
            return;
        }
        let mut child = Command::new(std::env::current_exe().unwrap());
        let output = child.args(["a_panic_in_any_task", "--nocapture"]).env(CHILD, "1").output().unwrap();
        assert_eq!(output.status.code(), Some(101));
        assert!(String::from_utf8_lossy(&output.stderr).contains("in a task"));
    }
}
