//! Classifies points by a vote of their nearest neighbours. The search is exact, and its table of distances is never stored.
//!
//! ```sh
//! cargo run --release --example nearest_neighbours -- [POINTS] [DEVICE]
//! ```

use fusefold::{Device, Outputs, Program};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

const VOTE: &str = "
    squares = sum((queries[:, None, :] - points) ** 2, axis=2)
    closest, nearest = topk(squares, k, axis=1, largest=False)
    votes = sum(labels[nearest][:, :, None] == arange(classes), axis=1)
    guess = argmax(votes, axis=1)

    correct = count_nonzero(guess == truth)
    reach = median(sqrt(closest[:, -1]))
    return nearest, correct, reach
";
const QUERIES: usize = 1000;
const NEIGHBOURS: usize = 9;
const CLASSES: i32 = 4;

/// Random points in the unit cube. A point's class is that of the slanted stripe that holds it.
struct Cloud {
    points: Vec<[f32; 3]>,
    labels: Vec<i32>,
}

impl Cloud {
    fn new(count: usize, seed: u64) -> Cloud {
        let mut rng = fastrand::Rng::with_seed(seed);
        let points: Vec<[f32; 3]> = (0..count).map(|_| [rng.f32(), rng.f32(), rng.f32()]).collect();
        let labels = points.iter().map(|[x, y, z]| (2.0 * (x + y + z)) as i32 % CLASSES).collect();
        Cloud { points, labels }
    }
}

fn classify(device: &Device, known: &Cloud, asked: &Cloud) -> fusefold::Result<Outputs> {
    let rows = |cloud: &Cloud| device.tensor(cloud.points.as_flattened())?.reshape([cloud.points.len(), 3]);
    let program: Program = VOTE.parse()?;
    let call = program.bind("points", rows(known)?).bind("labels", &known.labels).bind("classes", CLASSES);
    call.bind("queries", rows(asked)?).bind("truth", &asked.labels).bind("k", NEIGHBOURS).eval()
}

fn main() -> Result<()> {
    let mut arguments = std::env::args().skip(1);
    let count = arguments.next().map_or(Ok(200_000), |count| count.parse());
    let count = count.ok().ok_or("usage: nearest_neighbours [POINTS] [DEVICE]")?;
    let device = arguments.next().as_deref().map_or_else(Device::best, Device::open)?;
    let found = classify(&device, &Cloud::new(count, 1), &Cloud::new(QUERIES, 2))?;
    println!("{} of {QUERIES} queries were classified correctly among {count} points", found.get("correct")?);
    println!("the median distance to the last of {NEIGHBOURS} neighbours is {:.4}", found.get("reach")?);
    Ok(())
}

#[test]
fn finds_what_a_sort_finds() -> Result<()> {
    let (known, asked) = (Cloud::new(3000, 1), Cloud::new(20, 2));
    let found = classify(&Device::cpu(), &known, &asked)?;
    for (query, nearest) in asked.points.iter().zip(found.get("nearest")?.to_vec::<i64>()?.chunks(NEIGHBOURS)) {
        let square = |at: i64| known.points[at as usize].iter().zip(query).map(|(a, b)| (a - b).powi(2)).sum::<f32>();
        let mut order: Vec<i64> = (0..3000).collect();
        order.sort_by(|&a, &b| square(a).total_cmp(&square(b)));
        assert_eq!(nearest, &order[..NEIGHBOURS]);
    }
    assert!(found.get("correct")?.item::<i64>()? >= 16);
    Ok(())
}
