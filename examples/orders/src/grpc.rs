//! The gRPC API.

use tonic::{Request, Response, Status};

use self::proto::orders_server::{Orders, OrdersServer};
use self::proto::{NewOrder, Order, OrderId};
use crate::shop::{Error, Shop};

#[allow(unreachable_pub, reason = "generated")]
pub(crate) mod proto {
    tonic::include_proto!("orders");
}

pub(crate) fn service(shop: Shop) -> OrdersServer<Shop> {
    OrdersServer::new(shop)
}

#[tonic::async_trait]
impl Orders for Shop {
    async fn place(&self, new: Request<NewOrder>) -> Result<Response<Order>, Status> {
        Ok(Shop::place(self, new.into_inner()).await?.into())
    }

    async fn get(&self, id: Request<OrderId>) -> Result<Response<Order>, Status> {
        Ok(Shop::get(self, id.into_inner().id).await?.into())
    }
}

impl From<Error> for Status {
    fn from(error: Error) -> Self {
        match error {
            Error::Invalid(why) => Self::invalid_argument(why),
            Error::NotFound => Self::not_found("no such order"),
            Error::Unavailable => Self::unavailable("try again"),
        }
    }
}
