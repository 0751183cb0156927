//! The five TPC-C transactions. Each batches the reads whose keys it knows, and sends its writes
//! with the commit.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, anyhow};
use troika_api::txn::{Delete, Range, Step};

use super::schema::*;
use crate::transactions::session::{AttemptError, BenchSession, get, with_prefix};

pub struct Purchase {
    pub item: u32,
    pub supplier: u32,
    pub quantity: u32,
}

#[derive(Clone, Copy)]
pub enum CustomerSelector {
    Numbered(u32),
    Named(u32),
}

/// Returns whether the order was placed. An order with an unknown item is rolled back.
pub async fn new_order(
    session: &mut BenchSession,
    place @ (warehouse, district): DistrictId,
    customer: u32,
    purchases: &[Purchase],
) -> Result<bool, AttemptError> {
    let mut reads = vec![
        get(key("warehouse", &[warehouse]), false),
        get(key("district", &[warehouse, district]), true),
        get(key("customer", &[warehouse, district, customer]), false),
    ];
    for Purchase { item, supplier, .. } in purchases {
        reads.extend([
            get(key("item", &[*item]), false),
            get(key("stock", &[*supplier, *item]), true),
        ]);
    }
    let mut results = session.execute(reads).await?.into_iter();
    let (_, mut district_row, _): (Warehouse, District, Customer) =
        (row(results.next())?, row(results.next())?, row(results.next())?);
    let number = district_row.next_order;
    district_row.next_order += 1;
    let mut writes = place_order(
        place,
        number,
        &Order { customer, carrier: None, lines: purchases.len() as u32 },
    );
    writes.push(store("district", &[warehouse, district], &district_row));
    let mut stocks: BTreeMap<[u32; 2], Stock> = BTreeMap::new();
    for (line, &Purchase { item, supplier, quantity }) in (0..).zip(purchases) {
        let Some(ItemRow { price, .. }) = optional_row(results.next())? else {
            return session.abort().await.map(|()| false);
        };
        let stock = stocks.entry([supplier, item]).or_insert(row(results.next())?);
        stock.quantity =
            stock.quantity + if stock.quantity < quantity + 10 { 91 } else { 0 } - quantity;
        (stock.ytd, stock.orders) = (stock.ytd + quantity, stock.orders + 1);
        stock.remote_orders += u32::from(supplier != warehouse);
        let bought = OrderLine {
            item,
            supplier,
            quantity,
            amount: price * i64::from(quantity),
            is_delivered: false,
            filler: filler(24),
        };
        writes.push(store("line", &[warehouse, district, number, line], &bought));
    }
    writes.extend(stocks.iter().map(|(numbers, stock)| store("stock", numbers, stock)));
    session.commit(writes).await.map(|()| true)
}

pub async fn payment(
    session: &mut BenchSession,
    (warehouse, district): DistrictId,
    number: u32,
    (home, selector): (DistrictId, CustomerSelector),
    amount: i64,
) -> Result<(), AttemptError> {
    let payer = [home.0, home.1, find_customer(session, home, selector).await?];
    let keys = [
        key("warehouse", &[warehouse]),
        key("district", &[warehouse, district]),
        key("customer", &payer),
    ];
    let mut results = session.execute(keys.map(|key| get(key, true)).into()).await?.into_iter();
    let (mut warehouse_row, mut district_row, mut customer): (Warehouse, District, Customer) =
        (row(results.next())?, row(results.next())?, row(results.next())?);
    (warehouse_row.ytd, district_row.ytd) = (warehouse_row.ytd + amount, district_row.ytd + amount);
    (customer.balance, customer.ytd_payment) =
        (customer.balance - amount, customer.ytd_payment + amount);
    customer.payments += 1;
    let writes = vec![
        store("warehouse", &[warehouse], &warehouse_row),
        store("district", &[warehouse, district], &district_row),
        store("customer", &payer, &customer),
        store(
            "history",
            &[warehouse, district, number],
            &HistoryRow { customer: (home, payer[2]), amount },
        ),
    ];
    session.commit(writes).await
}

pub async fn order_status(
    session: &mut BenchSession,
    place @ (warehouse, district): DistrictId,
    selector: CustomerSelector,
) -> Result<(), AttemptError> {
    let customer = [warehouse, district, find_customer(session, place, selector).await?];
    let latest = Range { limit: Some(1), ..with_prefix(key("latest", &customer)) };
    let mut results = session
        .execute(vec![Step::Range(latest.clone()), get(key("customer", &customer), false)])
        .await?;
    row::<Customer>(results.pop())?;
    let latest = session.read_all_pages(&latest, results.pop().context("no page")?).await?;
    let number = [warehouse, district, !last_number_of(latest.first().context("no order")?)?];
    let lines = with_prefix(key("line", &number));
    let mut results = session
        .execute(vec![Step::Range(lines.clone()), get(key("order", &number), false)])
        .await?;
    let order: Order = row(results.pop())?;
    if session.read_all_pages(&lines, results.pop().context("no page")?).await?.len()
        != order.lines as usize
    {
        return Err(anyhow!("an order lacks lines").into());
    }
    session.commit(Vec::new()).await
}

pub async fn delivery(
    session: &mut BenchSession,
    warehouse: u32,
    carrier: u32,
) -> Result<(), AttemptError> {
    let oldest = |district| Range {
        limit: Some(1),
        for_update: true,
        ..with_prefix(key("new", &[warehouse, district]))
    };
    let pages = session.execute((0..DISTRICTS).map(oldest).map(Step::Range).collect()).await?;
    let mut numbers = Vec::new();
    for (district, page) in (0..).zip(pages) {
        if let Some(entry) = session.read_all_pages(&oldest(district), page).await?.first() {
            numbers.push([warehouse, district, last_number_of(entry)?]);
        }
    }
    let lines_of =
        |number: &[u32; 3]| Range { for_update: true, ..with_prefix(key("line", number)) };
    let reads = numbers
        .iter()
        .flat_map(|number| [get(key("order", number), true), Step::Range(lines_of(number))]);
    let mut results = session.execute(reads.collect()).await?.into_iter();
    let (mut writes, mut dues) = (Vec::new(), Vec::new());
    for number in &numbers {
        let (order, mut due) = (Order { carrier: Some(carrier), ..row(results.next())? }, 0);
        for entry in
            session.read_all_pages(&lines_of(number), results.next().context("no page")?).await?
        {
            let line = OrderLine { is_delivered: true, ..row_of(&entry)? };
            due += line.amount;
            writes.push(store("line", &numbers_of(&entry)?, &line));
        }
        writes.extend([
            store("order", number, &order),
            Step::Delete(Delete { key: key("new", number).into() }),
        ]);
        dues.push(([warehouse, number[1], order.customer], due));
    }
    let customers = session
        .execute(dues.iter().map(|(numbers, _)| get(key("customer", numbers), true)).collect())
        .await?;
    for ((numbers, due), customer) in dues.iter().zip(customers) {
        let mut customer: Customer = row(Some(customer))?;
        (customer.balance, customer.deliveries) = (customer.balance + due, customer.deliveries + 1);
        writes.push(store("customer", numbers, &customer));
    }
    session.commit(writes).await
}

/// How many items of the last 20 orders are running low.
pub async fn stock_level(
    session: &mut BenchSession,
    (warehouse, district): DistrictId,
    threshold: u32,
) -> Result<usize, AttemptError> {
    let district_row: District = row(session
        .execute(vec![get(key("district", &[warehouse, district]), false)])
        .await?
        .pop())?;
    let bound = |order| Some(key("line", &[warehouse, district, order]).into());
    let lines = session
        .range(Range {
            from: bound(district_row.next_order - 20),
            before: bound(district_row.next_order),
            ..Range::default()
        })
        .await?;
    let items = lines.iter().map(|entry| row_of(entry).map(|line: OrderLine| line.item));
    let items: BTreeSet<u32> = items.collect::<Result<_, _>>()?;
    let mut low = 0;
    for stock in session
        .execute(items.iter().map(|item| get(key("stock", &[warehouse, *item]), false)).collect())
        .await?
    {
        low += usize::from(row::<Stock>(Some(stock))?.quantity < threshold);
    }
    session.commit(Vec::new()).await.map(|()| low)
}

/// Among customers with the same last name, the standard selects the middle one.
async fn find_customer(
    session: &mut BenchSession,
    (warehouse, district): DistrictId,
    selector: CustomerSelector,
) -> Result<u32, AttemptError> {
    let name = match selector {
        CustomerSelector::Numbered(number) => return Ok(number),
        CustomerSelector::Named(name) => name,
    };
    let same_name = session.range(with_prefix(key("name", &[warehouse, district, name]))).await?;
    Ok(last_number_of(same_name.get(same_name.len() / 2).context("nobody has that name")?)?)
}
