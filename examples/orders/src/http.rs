//! The HTTP API and the live feed. Neither knows of shutdown.

use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::response::sse::{Event, KeepAlive, Sse};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use futures_util::stream;

use crate::grpc::proto::{NewOrder, Order};
use crate::shop::{Error, Shop};

pub(crate) fn routes(shop: Shop) -> Router {
    Router::new()
        .route("/orders", post(place))
        .route("/orders/{id}", get(show))
        .route("/feed", get(feed))
        .with_state(shop)
}

async fn place(State(shop): State<Shop>, Json(new): Json<NewOrder>) -> impl IntoResponse {
    let placed = shop.place(new).await;
    placed.map(|order| (StatusCode::CREATED, Json(order)))
}

async fn show(State(shop): State<Shop>, Path(id): Path<String>) -> Result<Json<Order>, Error> {
    shop.get(id).await.map(Json)
}

/// A watcher that falls too far behind is disconnected, and its `EventSource` reconnects.
async fn feed(State(shop): State<Shop>) -> impl IntoResponse {
    let events = stream::unfold(shop.feed.subscribe(), async |mut orders| {
        let order = orders.recv().await.ok()?;
        Some((Event::default().json_data(order), orders))
    });
    Sse::new(events).keep_alive(KeepAlive::default())
}

impl IntoResponse for Error {
    fn into_response(self) -> Response {
        match self {
            Self::Invalid(why) => (StatusCode::UNPROCESSABLE_ENTITY, why).into_response(),
            Self::NotFound => StatusCode::NOT_FOUND.into_response(),
            Self::Unavailable => StatusCode::SERVICE_UNAVAILABLE.into_response(),
        }
    }
}
