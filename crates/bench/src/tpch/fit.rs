//! Fits the constants of the advisor's model to measured scans, by least squares.

/// What a scan fetched from files in memory, and the time that this took.
pub struct Sample {
    pub chunks: f64,
    pub values: f64,
    pub seconds: f64,
}

/// The seconds for a chunk and for a value. Each sample is taken per value, or the row layout's would decide
/// everything. That leaves a straight line, whose slope is the time of a chunk. Noise can hide that.
pub fn solve(samples: &[Sample]) -> (f64, f64) {
    let points: Vec<_> =
        samples.iter().map(|own| (own.chunks / own.values, own.seconds / own.values)).collect();
    let mean = |figure: &dyn Fn(f64, f64) -> f64| {
        points.iter().map(|&(x, y)| figure(x, y)).sum::<f64>() / points.len() as f64
    };
    let (mean_x, mean_y) = (mean(&|x, _| x), mean(&|_, y| y));
    let slope = mean(&|x, y| (x - mean_x) * (y - mean_y)) / mean(&|x, _| (x - mean_x).powi(2));
    (slope.max(0.0), mean_y - slope.max(0.0) * mean_x)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn exact_samples_give_their_constants_back() {
        let samples = [(3e3, 9e7), (9e3, 2e7), (6e3, 2e7)].map(|(chunks, values)| Sample {
            chunks,
            values,
            seconds: chunks * 7e-6 + values * 3e-9,
        });
        let (chunk, value) = solve(&samples);
        assert_eq!(format!("{:.3} {:.3}", chunk * 1e6, value * 1e9), "7.000 3.000");
    }
}
