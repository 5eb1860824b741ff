use std::future::pending;
use std::net::SocketAddr;

use lameduck::{Builder, Handle, Phase};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use super::*;

/// Starts the service on a free port, with a mail server of the test's own.
async fn start<F>(send_mail: impl Fn(App, String) -> F + Send + 'static) -> (Handle, SocketAddr)
where
    F: Future<Output = ()> + Send,
{
    let listener = Listener::bind("http", "127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    let service = Builder::new().start(async move |app| {
        let lifecycle = app.clone();
        setup(&app, listener, move |to| send_mail(lifecycle.clone(), to));
        Ok(())
    });
    assert!(service.ready().await);
    (service, address)
}

/// Any HTTP client will do, as long as it does not retry.
async fn post_signup(address: SocketAddr, name: &str) {
    let head = "POST /signups HTTP/1.1\r\nhost: test\r\nconnection: close";
    let request = format!("{head}\r\ncontent-length: {}\r\n\r\n{name}", name.len());
    let mut stream = TcpStream::connect(address).await.unwrap();
    stream.write_all(request.as_bytes()).await.unwrap();
    let mut response = String::new();
    stream.read_to_string(&mut response).await.unwrap();
    assert!(response.starts_with("HTTP/1.1 202"), "{response}");
}

#[tokio::test]
async fn mail_that_is_queued_at_the_stop_is_sent() {
    let (sent, mut inbox) = mpsc::unbounded_channel();
    let (service, address) = start(move |app, to| {
        let sent = sent.clone();
        async move {
            // Waiting for a phase, not a time, makes sure of a backlog when the mailer is stopped.
            app.stopping(Phase::Workers).await;
            sent.send(to).unwrap();
        }
    })
    .await;
    post_signup(address, "ada").await;
    post_signup(address, "grace").await;

    service.shutdown("test");
    let report = service.stopped().await;
    assert!(report.is_clean(), "{report}");
    assert_eq!(inbox.try_recv().unwrap(), "ada");
    assert_eq!(inbox.try_recv().unwrap(), "grace");
}

#[tokio::test]
async fn a_mail_server_that_never_answers_is_reported() {
    let (service, address) = start(|_, _| pending()).await;
    post_signup(address, "ada").await;

    // Only now: a paused clock jumps ahead whenever a task waits for a socket.
    tokio::time::pause();
    service.shutdown("test");
    let report = service.stopped().await;
    assert_eq!(report.exit_code(), 124);
    assert_eq!(report.stragglers[0].name, "mailer");
}
