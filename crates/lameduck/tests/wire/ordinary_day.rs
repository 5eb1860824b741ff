//! With no shutdown in sight, no peer can harm the server or another peer.

use std::time::Duration;

use lameduck_clients::http1::Connection;
use lameduck_clients::http2::Client;
use lameduck_clients::{Outcome, get};

use crate::support::*;

#[tokio::test(flavor = "multi_thread")]
async fn a_handler_sees_its_peer_and_what_the_handshake_learned() {
    patiently(async {
        let service = Service::start(Over::Tcp, lenient()).await;
        let stream = tokio::net::TcpStream::connect(service.address.unwrap()).await;
        let stream = stream.unwrap();
        let ours = stream.local_addr().unwrap().to_string();
        let mut connection = Connection::new(Box::new(stream), &service.target);
        assert_eq!(connection.request(&get("/peer")).await.unwrap().body, ours);

        let service = Service::start(Over::Tls, lenient()).await;
        let name = service.connect().await.request(&get("/server-name")).await;
        assert_eq!(name.unwrap().body, "shop.test");
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_panicking_handler_costs_only_its_own_request() {
    everywhere(async |over| {
        let service = Service::start(over, lenient()).await;
        let internal_error = Outcome::Rejected(500.try_into().unwrap());
        let mut connection = service.connect().await;
        assert_eq!(connection.exchange(&get("/panic")).await, internal_error);
        assert!(connection.exchange(&get("/")).await.is_answered());
        let mut client = Client::open(&service.target).await.unwrap();
        assert_eq!(client.exchange(&get("/panic")).await, internal_error);
        assert!(client.exchange(&get("/")).await.is_answered());
        drop(connection);
        service.stops_cleanly().await;
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn garbage_and_oversized_headers_get_a_refusal_that_arrives() {
    let long = "a".repeat(1 << 20);
    everywhere(async |over| {
        let service = Service::start(over, lenient()).await;
        for (request, status) in [
            ("\x00\x01 not HTTP\r\n\r\n".to_owned(), 400),
            (format!("GET / HTTP/1.1\r\nA: {long}\r\n\r\n"), 431),
            (format!("GET /{} HTTP/1.1\r\n\r\n", &long[..70_000]), 414),
        ] {
            let mut connection = service.connect().await;
            connection.send_raw(request).await.unwrap();
            assert_eq!(connection.head().await.unwrap().status, status);
        }
        service.stops_cleanly().await;
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_header_that_is_owed_times_out_and_an_idle_connection_does_not() {
    everywhere(async |over| {
        // The test's own requests must beat this, so it is not `SOON`.
        let http = lenient().header_timeout(Duration::from_secs(1));
        let service = Service::start(over, http).await;
        let (mut idle, mut held) = (service.idle().await, service.held().await);
        let mut stalled = [service.connect().await, service.idle().await];
        for connection in &mut stalled {
            connection.send_raw("GET / HTTP/1.1\r\n").await.unwrap();
        }
        service.connect().await.closed().await.unwrap();
        for connection in &mut stalled {
            connection.closed().await.unwrap();
        }

        service.cues.give("release");
        assert!(held.outcome().await.is_answered());
        assert!(idle.exchange(&get("/")).await.is_answered());
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_stalled_handshake_holds_up_nobody_and_times_out() {
    let stall = async |service: &Service| {
        let dialled = service.target.dial().await.unwrap();
        let mut stalled = Connection::new(dialled, &service.target);
        stalled.send_raw("\x16\x03\x01").await.unwrap();
        stalled
    };
    patiently(async {
        let service = Service::start(Over::Tls, lenient()).await;
        let _stalled = stall(&service).await;
        service.idle().await;

        let service = Service::start(Over::Tls, lenient().handshake_timeout(SOON)).await;
        stall(&service).await.closed().await.unwrap();
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn hypers_settings_take_effect() {
    patiently(async {
        let http = lenient()
            .http1(|settings| _ = settings.max_headers(1))
            .http2(|settings| _ = settings.max_header_list_size(1000));
        let service = Service::start(Over::Tcp, http).await;
        let mut request = get("/");
        let padding = "a".repeat(1000).try_into().unwrap();
        request.headers_mut().insert("padding", padding);

        let too_large = Outcome::Rejected(431.try_into().unwrap());
        assert_eq!(service.connect().await.exchange(&request).await, too_large);
        let mut client = Client::open(&service.target).await.unwrap();
        assert_eq!(client.exchange(&request).await, too_large);
    })
    .await;
}
