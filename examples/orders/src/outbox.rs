//! The background worker, which moves orders from the outbox to Kafka, or ships them itself.

use std::time::Duration;

use lameduck::{CancellationToken, Result};
use tokio::time::sleep;

use crate::kafka::Producer;
use crate::shop::{self, Shop};

const BATCH: usize = 100;
const IDLE_REST: Duration = Duration::from_millis(50);
const REST_AFTER_ERROR: Duration = Duration::from_secs(1);

/// A batch that has begun is finished. What is left in the outbox is any replica's to send.
pub(crate) async fn relay(shop: Shop, producer: Option<Producer>, stop: CancellationToken) {
    let mut rest = Duration::ZERO;
    let rested = async |time| stop.run_until_cancelled(sleep(time)).await; // shutdown
    while rested(rest).await.is_some() {
        rest = match relay_batch(&shop, producer.as_ref()).await {
            Ok(BATCH) => Duration::ZERO,
            Ok(_) => IDLE_REST,
            Err(error) => {
                tracing::warn!(%error, "could not relay the outbox");
                REST_AFTER_ERROR
            }
        };
    }
}

/// The rows go only when the transaction commits, and until then no other replica can take them.
async fn relay_batch(shop: &Shop, producer: Option<&Producer>) -> Result<usize> {
    let mut transaction = shop.db.begin().await?;
    let take = "DELETE FROM outbox WHERE order_id IN (SELECT order_id FROM outbox LIMIT $1)
        RETURNING order_id";
    let take = sqlx::query_scalar(take).bind(BATCH as i64);
    let ids: Vec<String> = take.fetch_all(&mut *transaction).await?;
    match producer {
        Some(producer) => producer.announce(&ids).await?,
        None => {
            for id in &ids {
                shop::ship(&mut transaction, id).await?;
            }
        }
    }
    transaction.commit().await?;
    Ok(ids.len())
}
