//! Summarises a table of daily prices, with a column for each asset: returns, rolling volatility, an exponential average
//! and the drawdown.
//!
//! ```sh
//! cargo run --release --example prices -- [ASSETS] [DEVICE]
//! ```

use fusefold::{Device, Program};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

/// Ten years of trading.
const DAYS: usize = 2520;
/// The assets that are printed.
const SHOWN: usize = 8;
const COLUMNS: [&str; 4] = ["yearly_return", "peak_volatility", "above_average", "drawdown"];

const SUMMARY: &str = "
    returns = price[1:] / price[:-1] - 1
    yearly_return = 252 * mean(returns, axis=0)

    volatility = sqrt(252) * std(sliding_window_view(returns, 21, axis=0), axis=-1, ddof=1)
    peak_volatility = max(volatility, axis=0)

    # The average starts at the first price, and then moves a twentieth of the way to each new one.
    weight = where(arange(len(price)) == 0, float32(1), 0.05)[:, None]
    average = linear_scan(1 - weight, weight * price, axis=0)
    above_average = mean(price > average, axis=0, dtype=float32)

    drawdown = max(1 - price / maximum.accumulate(price, axis=0), axis=0)
    return yearly_return, peak_volatility, above_average, drawdown
";

/// Random walks from 100, a row for each day. Some assets move more than others.
fn simulate(assets: usize) -> Vec<f32> {
    let (mut rng, mut prices) = (fastrand::Rng::with_seed(1), vec![100.0; DAYS * assets]);
    for at in assets..prices.len() {
        let swing = 0.02 + 0.01 * (at % assets % 5) as f32;
        prices[at] = prices[at - assets] * (1.0003 + swing * (rng.f32() - 0.5));
    }
    prices
}

/// Each of the `COLUMNS`, for every asset.
fn summarise(device: &Device, prices: &[f32]) -> fusefold::Result<Vec<Vec<f32>>> {
    let table = device.tensor(prices)?.reshape([DAYS, prices.len() / DAYS])?;
    let summary = SUMMARY.parse::<Program>()?.bind("price", &table).eval()?;
    COLUMNS.iter().map(|name| summary.get(name)?.to_vec()).collect()
}

fn main() -> Result<()> {
    let mut arguments = std::env::args().skip(1);
    let assets: usize =
        arguments.next().map_or(Ok(5000), |it| it.parse()).ok().ok_or("usage: prices [ASSETS] [DEVICE]")?;
    let device = arguments.next().as_deref().map_or_else(Device::best, Device::open)?;
    let columns = summarise(&device, &simulate(assets))?;
    println!("{assets} assets over {DAYS} days\nasset{}", COLUMNS.map(|name| format!("{name:>17}")).concat());
    for asset in 0..assets.min(SHOWN) {
        let cells: String = columns.iter().map(|column| format!("{:16.1}%", 100.0 * column[asset])).collect();
        println!("{asset:5}{cells}");
    }
    Ok(())
}

#[test]
fn agrees_with_plain_loops() -> Result<()> {
    let prices = simulate(3);
    let columns = summarise(&Device::cpu(), &prices)?;
    let mean = |values: &[f64]| values.iter().sum::<f64>() / values.len() as f64;
    for asset in 0..3 {
        let price: Vec<f64> = prices.iter().skip(asset).step_by(3).map(|&price| price.into()).collect();
        let returns: Vec<f64> = price.windows(2).map(|pair| pair[1] / pair[0] - 1.0).collect();
        let variance = |month: &[f64]| month.iter().map(|r| (r - mean(month)).powi(2)).sum::<f64>() / 20.0;
        let volatility = returns.windows(21).map(|month| (252.0 * variance(month)).sqrt()).fold(0.0, f64::max);
        let (mut average, mut peak, mut above, mut drawdown) = (price[0], price[0], 0.0, 0.0f64);
        for &price in &price[1..] {
            (average, peak) = (0.95 * average + 0.05 * price, peak.max(price));
            above += f64::from(price > average) / DAYS as f64;
            drawdown = drawdown.max(1.0 - price / peak);
        }
        for (column, want) in columns.iter().zip([252.0 * mean(&returns), volatility, above, drawdown]) {
            assert!((f64::from(column[asset]) - want).abs() < 1e-3, "{} should be {want}", column[asset]);
        }
    }
    Ok(())
}
