//! The peer's side of `benches/native.py`: the same joins in differential-dataflow, each in an order chosen by hand.
//!
//! Its arguments are the number of workers, a plan, and the folder of the inputs.

mod feed;
mod measure;
mod total;

use std::path::Path;

use differential_dataflow::collection::concatenate;
use differential_dogs3::operators::half_join;
use feed::{Line, Time, load, run};
use timely::progress::Antichain;

type Key = Option<i32>;

fn main() {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let [workers, plan, folder] = &arguments[..] else { panic!("run `python -m benches.native`") };
    let (workers, folder) = (workers.parse().expect("a number of workers"), Path::new(folder));
    match plan.as_str() {
        "returns-binary" => returns(workers, folder, false),
        "returns-delta" => returns(workers, folder, true),
        "star-binary" => star(workers, folder),
        "amplify-binary" => amplify(workers, folder),
        "left10-reduce" => left10(workers, folder),
        other => panic!("there is no plan `{other}`"),
    }
}

fn keyed<K: Copy, V: Copy>(&(key, value): &(Option<K>, V)) -> Option<(K, V)> {
    Some((key?, value))
}

/// One route of a delta join: an input's changes probe the others, of this epoch (`le`) or of the last (`lt`).
macro_rules! route {
    ($arriving:expr, $($probed:ident $sees:ident),+) => {{
        let tuples = $arriving.clone().as_collection(|key, value| (*key, *value)).inner;
        let tuples = timely::dataflow::operators::vec::Map::map(tuples, |((key, value), time, diff)| {
            ((key, value, time), time, diff)
        });
        let tuples = differential_dataflow::AsCollection::as_collection(tuples);
        $(let tuples = half_join(
            tuples,
            $probed.clone(),
            |time: &Time, frontier: &mut Antichain<Time>| _ = frontier.insert(time.saturating_sub(1)),
            |stored, arrived| PartialOrd::$sees(stored, arrived),
            |key, so_far, value| (*key, (*so_far, *value)),
        )
        .map(|((key, values), time)| (key, values, time));)+
        tuples
    }};
}

fn returns(workers: usize, folder: &Path, is_delta: bool) {
    let customers = load(folder, "customer", |line| (line.number("c_customer_sk"), line.text::<16>("c_last_name")));
    let [store, catalog, web] = [
        ("store_returns", ["sr_customer_sk", "sr_ticket_number", "sr_return_quantity"]),
        ("catalog_returns", ["cr_returning_customer_sk", "cr_order_number", "cr_return_quantity"]),
        ("web_returns", ["wr_returning_customer_sk", "wr_order_number", "wr_return_quantity"]),
    ]
    .map(|(table, [key, number, quantity])| {
        load(folder, table, |line| {
            (line.number::<i32>(key), (line.number::<i32>(number), line.number::<i32>(quantity)))
        })
    });
    run(workers, move |scope, ends| {
        let customers = ends.input(scope, customers, keyed::<i32, _>).arrange_by_key();
        let [store, catalog, web] = [store, catalog, web].map(|rows| ends.input(scope, rows, keyed).arrange_by_key());
        if is_delta {
            ends.output(route!(customers, web lt, catalog lt, store lt));
            ends.output(route!(web, customers le, catalog lt, store lt));
            ends.output(route!(catalog, web le, customers le, store lt));
            ends.output(route!(store, web le, customers le, catalog le));
        } else {
            let two = web.join_core(customers, |&key, &web, &name| Some((key, (name, web))));
            let three = two.join_core(catalog, |&key, &two, &catalog| Some((key, (two, catalog))));
            ends.output(three.join_core(store, |&key, &three, &store| Some((key, three, store))));
        }
    });
}

fn star(workers: usize, folder: &Path) {
    let numbers = |line: &Line, names: [&str; 6]| names.map(|name| line.number(name));
    let sale = ["ss_sold_date_sk", "ss_item_sk", "ss_store_sk", "ss_customer_sk", "ss_ticket_number", "ss_quantity"];
    let sales: &[[Key; 6]] = load(folder, "store_sales", |line| numbers(line, sale));
    let dates: &[[Key; 3]] = load(folder, "date_dim", |line| ["d_date_sk", "d_year", "d_moy"].map(|c| line.number(c)));
    let items: &[(Key, Key, _)] = load(folder, "item", |line| {
        (line.number("i_item_sk"), line.number("i_manager_id"), line.text::<24>("i_brand"))
    });
    let stores: &[(Key, _)] = load(folder, "store", |line| (line.number("s_store_sk"), line.text::<8>("s_store_name")));
    let customers: &[(Key, Key, _)] = load(folder, "customer", |line| {
        (line.number("c_customer_sk"), line.number("c_current_addr_sk"), line.text::<16>("c_last_name"))
    });
    let addresses: &[(Key, _)] =
        load(folder, "customer_address", |line| (line.number("ca_address_sk"), line.text::<2>("ca_state")));
    run(workers, move |scope, ends| {
        let sales = ends.input(scope, sales, |&[date, item, store, customer, ticket, quantity]| {
            Some((date?, (item?, (store?, (customer?, (ticket, quantity))))))
        });
        let dates = ends.input(scope, dates, |&[key, year, month]| (year? == 2000).then_some((key?, month)));
        let items = ends.input(scope, items, |&(key, manager, brand)| (manager? < 30).then_some((key?, brand)));
        let (stores, addresses) = (ends.input(scope, stores, keyed), ends.input(scope, addresses, keyed));
        let customers = ends.input(scope, customers, |&(key, address, name)| Some((address?, (key?, name))));
        let customers = customers.join_map(addresses, |_, &(key, name), &state| (key, (name, state)));
        let results = sales
            .join_map(dates, |_, &(item, rest), &month| (item, (rest, month)))
            .join_map(items, |_, &((store, rest), month), &brand| (store, (rest, (month, brand))))
            .join_map(stores, |_, &((customer, sale), found), &store| (customer, (sale, found, store)))
            .join_map(customers, |_, &found, &customer| (found, customer));
        ends.output(results);
    });
}

fn amplify(workers: usize, folder: &Path) {
    let users = load(folder, "users", |line| (line.number::<i64>("user_id"), line.text::<16>("name")));
    let [events, reactions, flags] = [("events", "event_id"), ("reactions", "reaction_id"), ("flags", "severity")]
        .map(|(table, value)| load(folder, table, |line| (line.number::<i64>("user_id"), line.number::<i64>(value))));
    run(workers, move |scope, ends| {
        let [events, reactions, flags] =
            [events, reactions, flags].map(|rows| ends.input(scope, rows, |&(key, value)| key.zip(value)));
        let results = flags
            .join_map(ends.input(scope, users, keyed), |&key, &severity, &name| (key, (name, severity)))
            .join_map(reactions, |&key, &user, &reaction| (key, (user, reaction)))
            .join_map(events, |_, &found, &event| (found, event));
        ends.output(results);
    });
}

/// Every input has at most one row for a key, so one `reduce` does the work of ten outer joins.
fn left10(workers: usize, folder: &Path) {
    let row = |line: &Line| (line.number::<i64>("id"), (line.number::<i64>("score"), line.text::<16>("label")));
    let parts: [_; 11] = std::array::from_fn(|number| load(folder, &format!("part{number}"), row));
    run(workers, move |scope, ends| {
        let tagged = (0_u8..).zip(parts).map(|(number, rows)| {
            ends.input(scope, rows, move |&(key, (score, label))| Some((key?, (number, score?, label))))
        });
        let results = concatenate(scope, tagged.collect::<Vec<_>>()).reduce(|_, found, output| {
            let mut result = [None; 11];
            found.iter().for_each(|&(&(number, score, label), _)| result[usize::from(number)] = Some((score, label)));
            output.extend(result[0].map(|_| (result, 1_i32)));
        });
        ends.output(results);
    });
}
