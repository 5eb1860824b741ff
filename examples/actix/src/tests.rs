use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use lameduck::{Builder, Handle, Phase};
use lameduck_clients::http1::Connection;
use lameduck_clients::{Target, get};
use tokio::sync::Notify;

use super::*;

/// Holds a request open, and stands for the pool that it then uses.
#[derive(Default)]
struct Gate {
    started: Notify,
    release: Notify,
    pool_closed: AtomicBool,
}

async fn held(gate: Data<Gate>) -> &'static str {
    gate.started.notify_one();
    gate.release.notified().await;
    match gate.pool_closed.load(SeqCst) {
        true => "the pool was closed",
        false => "done",
    }
}

/// Starts a service, and a request that its handler is holding.
async fn start(builder: Builder) -> (Handle, Target, Arc<Gate>, Connection) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let target = Target::tcp(listener.local_addr().unwrap());
    let gate = Arc::new(Gate::default());
    let shared = Data::from(Arc::clone(&gate));
    let service = builder.start(async move |app| {
        let close = async |gate: Data<Gate>| gate.pool_closed.store(true, SeqCst);
        app.resource("pool", shared.clone(), close);
        Ok(serve(&app, listener, move |routes| {
            routes.app_data(shared.clone());
            routes.route("/held", web::get().to(held));
        })?)
    });
    assert!(service.ready().await);

    let mut connection = Connection::open(&target).await.unwrap();
    connection.send(&get("/held")).await.unwrap();
    gate.started.notified().await;
    (service, target, gate, connection)
}

#[tokio::test]
async fn a_request_in_flight_is_answered_before_the_pool_closes() {
    let (service, _, gate, mut connection) = start(Builder::new()).await;
    service.shutdown("test");
    service.app().stopping(Phase::Drain).await;
    gate.release.notify_one();

    assert_eq!(connection.response().await.unwrap().body, "done");
    drop(connection);
    assert!(service.stopped().await.is_clean());
    assert!(gate.pool_closed.load(SeqCst));
}

#[tokio::test]
async fn readiness_fails_while_the_server_still_answers() {
    let (service, target, ..) = start(Builder::new().pause(Duration::from_secs(15))).await;
    let readiness = async || {
        let mut probe = Connection::open(&target).await.unwrap();
        probe.request(&get("/readyz")).await.unwrap().head.status
    };
    assert_eq!(readiness().await, 200);
    service.shutdown("test");
    service.app().stopping(Phase::Announce).await;
    assert_eq!(readiness().await, 503);
}

#[tokio::test]
async fn a_stuck_request_is_cut_and_the_server_is_named() {
    let builder = Builder::new().deadline(Duration::from_secs(1));
    let (service, _, _gate, mut connection) = start(builder).await;
    service.shutdown("test");

    let report = service.stopped().await;
    assert_eq!(report.exit_code(), 124);
    assert_eq!(report.stragglers[0].name, "actix-web");
    assert!(connection.response().await.is_err());
}
