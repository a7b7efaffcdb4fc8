//! Keeps a fleet of couriers, moves them, and claims the nearest free one.
//!
//! ```text
//! cargo run -- cluster start
//! cargo run --example dispatch
//! ```

use futures_util::TryStreamExt;
use ninecell_client::{Area, Client, DataType, Error, Outcome, Point, Row, Schema, Update};

const COURIERS: i64 = 10_000;

#[tokio::main]
async fn main() -> Result<(), Error> {
    let client = Client::connect(std::env::args().nth(1).unwrap_or(".ninecell".into()))?;
    let schema = Schema::points(("id", DataType::Int), [("status", DataType::Text)])?;
    let couriers = match client.create_table("couriers", schema).await {
        Err(Error::TableExists(_)) => client.table("couriers").await?,
        created => created?,
    };

    // The fleet stands on a grid over Berlin, and every seventh courier is free.
    let courier = |id: i64| {
        let position = Point::new(13.3 + (id % 100) as f64 * 0.002, 52.45 + (id / 100) as f64 * 0.001)?;
        Ok(Row::new(id, position).set("status", if id % 7 == 0 { "free" } else { "busy" }))
    };
    couriers.put_many((0..COURIERS).map(courier).collect::<Result<Vec<_>, Error>>()?).await.all()?;

    // An update changes only what it names, so the courier keeps its status.
    let restaurant = Point::new(13.4132, 52.5219)?;
    couriers.update(Update::new(7).position(Point::new(13.4130, 52.5220)?)).await?;

    for near in couriers.nearest(restaurant, 3).filter("status = 'free'").fetch().await? {
        // Another dispatcher may have found the same courier. Only one claim succeeds.
        let id: i64 = near.get("id")?;
        let claim = Update::new(id).set("status", "busy").condition("status = 'free'");
        if couriers.update(claim).await? == Outcome::Updated {
            println!("courier {id} is on the way, from {:.0} m", near.distance_meters().unwrap_or_default());
            break;
        }
    }

    let nearby = couriers.within(Area::circle(restaurant, 250.0)?);
    println!("{} couriers are within 250 m; the busy ones are:", nearby.clone().count().await?);
    let mut busy = nearby.filter("status = 'busy'").columns(["id"]).stream();
    while let Some(courier) = busy.try_next().await? {
        println!("  {}", courier.get::<i64>("id")?);
    }
    Ok(())
}
