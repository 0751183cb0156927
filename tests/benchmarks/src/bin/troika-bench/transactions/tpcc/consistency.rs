//! The standard's consistency conditions, by their numbers in its clause 3.3.2. The 11th holds only
//! before the first delivery, so it is checked with the deliveries counted in.

use std::collections::BTreeMap;

use anyhow::ensure;
use serde::de::DeserializeOwned;

use super::Tpcc;
use super::schema::*;
use crate::transactions::session::{Session, with_prefix};

type Table<T> = BTreeMap<Vec<u32>, T>;

struct Tables {
    warehouses: Table<Warehouse>,
    districts: Table<District>,
    customers: Table<Customer>,
    history: Table<History>,
    orders: Table<Order>,
    new_orders: Table<()>,
    lines: Table<Line>,
}

async fn read<T: DeserializeOwned>(session: &mut Session, table: &str) -> anyhow::Result<Table<T>> {
    let entries = session.range(with_prefix(key(table, &[]))).await?;
    session.abort().await?;
    entries.iter().map(|entry| Ok((numbers_of(entry)?, row_of(entry)?))).collect()
}

fn below<'a, T>(
    table: &'a Table<T>,
    prefix: &'a [u32],
) -> impl Iterator<Item = (&'a Vec<u32>, &'a T)> {
    table.range(prefix.to_vec()..).take_while(move |(numbers, _)| numbers.starts_with(prefix))
}

impl Tpcc {
    /// No client may be at work.
    pub async fn check(&self, session: &mut Session) -> anyhow::Result<()> {
        let tables = Tables {
            warehouses: read(session, "warehouse").await?,
            districts: read(session, "district").await?,
            customers: read(session, "customer").await?,
            history: read(session, "history").await?,
            orders: read(session, "order").await?,
            new_orders: read(session, "new").await?,
            lines: read(session, "line").await?,
        };
        let at_first = (WAREHOUSES * DISTRICTS * CUSTOMERS) as usize;
        ensure!(
            tables.orders.len() == at_first + self.orders.get(),
            "the orders are not those acknowledged"
        );
        ensure!(
            tables.history.len() == at_first + self.payments.get(),
            "the payments are not those acknowledged"
        );
        tables.check_places()?;
        tables.check_orders_and_customers()
    }
}

impl Tables {
    fn check_places(&self) -> anyhow::Result<()> {
        let paid =
            |place: &[u32]| below(&self.history, place).map(|(_, one)| one.amount).sum::<i64>();
        for (at, warehouse) in &self.warehouses {
            holds(
                1,
                at,
                warehouse.ytd == below(&self.districts, at).map(|(_, one)| one.ytd).sum::<i64>(),
            )?;
            holds(8, at, warehouse.ytd == paid(at))?;
        }
        for (at, district) in &self.districts {
            let new: Vec<u32> =
                below(&self.new_orders, at).map(|(numbers, ())| numbers[2]).collect();
            let last = below(&self.orders, at).last().map(|(numbers, _)| numbers[2]);
            holds(
                2,
                at,
                last == Some(district.next_order - 1)
                    && (new.is_empty() || new.last().copied() == last),
            )?;
            holds(3, at, new.windows(2).all(|pair| pair[0] + 1 == pair[1]))?;
            let lines: u32 = below(&self.orders, at).map(|(_, order)| order.lines).sum();
            holds(4, at, lines as usize == below(&self.lines, at).count())?;
            holds(9, at, district.ytd == paid(at))?;
            let deliveries: u32 = below(&self.customers, at).map(|(_, one)| one.deliveries).sum();
            holds(
                11,
                at,
                below(&self.orders, at).count() - new.len() == (DELIVERED + deliveries) as usize,
            )?;
        }
        Ok(())
    }

    fn check_orders_and_customers(&self) -> anyhow::Result<()> {
        let (mut delivered, mut paid) = (Table::<i64>::new(), Table::<i64>::new());
        for (at, order) in &self.orders {
            let lines: Vec<&Line> = below(&self.lines, at).map(|(_, line)| line).collect();
            holds(5, at, order.carrier.is_none() == self.new_orders.contains_key(at))?;
            holds(6, at, order.lines as usize == lines.len())?;
            holds(7, at, lines.iter().all(|line| line.is_delivered == order.carrier.is_some()))?;
            let due: i64 =
                lines.iter().filter(|line| line.is_delivered).map(|line| line.amount).sum();
            *delivered.entry(vec![at[0], at[1], order.customer]).or_default() += due;
        }
        for History { customer: ((warehouse, district), number), amount } in self.history.values() {
            *paid.entry(vec![*warehouse, *district, *number]).or_default() += amount;
        }
        for (at, customer) in &self.customers {
            let [delivered, paid] =
                [&delivered, &paid].map(|sums| sums.get(at).copied().unwrap_or(0));
            holds(10, at, customer.balance == delivered - paid)?;
            holds(12, at, customer.balance + customer.ytd_payment == delivered)?;
        }
        Ok(())
    }
}

fn holds(condition: u8, at: &[u32], does: bool) -> anyhow::Result<()> {
    ensure!(does, "TPC-C's condition {condition} does not hold at {at:?}");
    Ok(())
}

#[cfg(test)]
mod tests {
    use rand::SeedableRng;
    use troika_api::txn::{Entry, Step};

    use super::*;
    use crate::transactions::Rng;
    use crate::transactions::tpcc::population::fill_district;

    fn table<T: DeserializeOwned>(puts: &[Step], name: &str) -> Table<T> {
        let row = |step: &Step| {
            let Step::Put(put) = step else { panic!() };
            let entry = Entry { key: put.key.clone(), value: put.value.clone() };
            let is_own = entry.key.0.starts_with(key(name, &[]).as_bytes());
            is_own.then(|| (numbers_of(&entry).unwrap(), row_of(&entry).unwrap()))
        };
        puts.iter().filter_map(row).collect()
    }

    fn first<T>(table: &mut Table<T>) -> &mut T {
        table.values_mut().next().unwrap()
    }

    #[test]
    fn each_condition_notices_a_fault_of_its_kind() {
        let mut puts = Vec::new();
        fill_district(&mut Rng::seed_from_u64(0), (0, 0), &mut puts);
        let verdict = |damage: fn(&mut Tables)| {
            let mut districts: Table<District> = table(&puts, "district");
            let warehouse = Warehouse { tax: 0, ytd: first(&mut districts).ytd, filler: filler(0) };
            let mut tables = Tables {
                warehouses: [(vec![0], warehouse)].into(),
                districts,
                customers: table(&puts, "customer"),
                history: table(&puts, "history"),
                orders: table(&puts, "order"),
                new_orders: table(&puts, "new"),
                lines: table(&puts, "line"),
            };
            damage(&mut tables);
            let checked = tables.check_places().and_then(|()| tables.check_orders_and_customers());
            checked.map_err(|error| error.to_string())
        };
        assert_eq!(verdict(|_| ()), Ok(()));
        let faults: [fn(&mut Tables); 12] = [
            |all| first(&mut all.districts).ytd += 1,
            |all| first(&mut all.districts).next_order += 1,
            |all| _ = all.new_orders.remove(&vec![0, 0, DELIVERED + 1]),
            |all| _ = all.lines.pop_first(),
            |all| first(&mut all.orders).carrier = None,
            |all| {
                first(&mut all.orders).lines += 1;
                all.orders.values_mut().last().unwrap().lines -= 1;
            },
            |all| first(&mut all.lines).is_delivered = false,
            |all| first(&mut all.history).amount += 1,
            |all| {
                let (_, payment) = all.history.pop_first().unwrap();
                all.history.insert(vec![0, 1, 0], payment);
            },
            |all| first(&mut all.customers).balance += 1,
            |all| first(&mut all.customers).deliveries += 1,
            |all| first(&mut all.customers).ytd_payment += 1,
        ];
        for (condition, fault) in (1..).zip(faults) {
            let error = verdict(fault).unwrap_err();
            assert!(error.contains(&format!("condition {condition} ")), "{condition}: {error}");
        }
    }
}
