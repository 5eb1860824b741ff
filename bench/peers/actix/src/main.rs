//! actix-web's `HttpServer` with its defaults: it handles SIGTERM itself and allows workers 30 s.

use std::convert::Infallible;
use std::fs::{File, OpenOptions};
use std::io::{self, Write};
use std::time::Duration;

use actix_web::rt::time::sleep;
use actix_web::web::{self, Bytes, Data, Payload, Query};
use actix_web::{App, HttpRequest, HttpResponse, HttpServer, rt};
use actix_ws::Message;
use futures_util::stream;
use serde::Deserialize;

#[derive(Deserialize)]
struct Work {
    ms: Option<u64>,
    id: Option<String>,
}

fn main() -> io::Result<()> {
    let open = |path| OpenOptions::new().create(true).append(true).open(path);
    let ledger = Data::new(std::env::var_os("LEDGER").map(open).transpose()?);
    let app = move || {
        App::new()
            .app_data(ledger.clone())
            .route("/work", web::route().to(work))
            .route("/events", web::get().to(events))
            .route("/ws", web::get().to(echo))
            .route("/readyz", web::get().to(async || "ok"))
            .route("/livez", web::get().to(async || "ok"))
    };
    let address = std::env::var("LISTEN").unwrap_or_else(|_| "127.0.0.1:8080".into());
    rt::System::new().block_on(async { HttpServer::new(app).bind(address)?.run().await })
}

async fn work(
    ledger: Data<Option<File>>,
    work: Query<Work>,
    _body: Bytes,
) -> io::Result<&'static str> {
    if let Some(ms) = work.ms {
        sleep(Duration::from_millis(ms)).await;
    }
    if let (Some(mut ledger), Some(id)) = (ledger.get_ref().as_ref(), &work.id) {
        ledger.write_all(format!("{id}\n").as_bytes())?;
    }
    Ok("done")
}

async fn events() -> HttpResponse {
    let ticks = stream::unfold((), async |()| {
        sleep(Duration::from_millis(100)).await;
        Some((Ok::<_, Infallible>(Bytes::from("data: tick\n\n")), ()))
    });
    HttpResponse::Ok()
        .content_type("text/event-stream")
        .streaming(ticks)
}

async fn echo(request: HttpRequest, body: Payload) -> actix_web::Result<HttpResponse> {
    let (response, mut session, mut messages) = actix_ws::handle(&request, body)?;
    rt::spawn(async move {
        while let Some(Ok(message)) = messages.recv().await {
            match message {
                Message::Text(text) => session.text(text).await?,
                Message::Binary(bytes) => session.binary(bytes).await?,
                Message::Ping(bytes) => session.pong(&bytes).await?,
                Message::Close(reason) => return session.close(reason).await,
                _ => {}
            }
        }
        Ok(())
    });
    Ok(response)
}
