package tune

import "math"

// A regression is a Gaussian process with a zero prior mean. It interpolates the model's
// errors between the settings that were measured.
type regression struct {
	computeCovariance func(a, b *Point) float64
	points            []*Point
	// factor is the lower triangular Cholesky factor of the covariance matrix of points,
	// and weights is its inverse times the observed values.
	factor  [][]float64
	weights []float64
}

// addObservation conditions r on value, which has the standard deviation noise > 0.
func (r *regression) addObservation(p *Point, value, noise float64) {
	row := r.projectPoint(p)
	diagonal := math.Sqrt(max(0, r.computeCovariance(p, p)-computeDotProduct(row, row)) + noise*noise)
	r.weights = append(r.weights, (value-computeDotProduct(row, r.weights))/diagonal)
	r.points, r.factor = append(r.points, p), append(r.factor, append(row, diagonal))
}

// projectPoint solves factor * x = the covariances of p with r.points.
func (r *regression) projectPoint(p *Point) []float64 {
	x := make([]float64, 0, len(r.points)+1)
	for i, other := range r.points {
		x = append(x, (r.computeCovariance(p, other)-computeDotProduct(x, r.factor[i]))/r.factor[i][i])
	}
	return x
}

// predictValue returns the posterior mean and standard deviation at p.
func (r *regression) predictValue(p *Point) (mean, deviation float64) {
	const minVariance = 1e-9
	x := r.projectPoint(p)
	return computeDotProduct(x, r.weights), math.Sqrt(max(minVariance, r.computeCovariance(p, p)-computeDotProduct(x, x)))
}

// computeDotProduct requires len(a) <= len(b).
func computeDotProduct(a, b []float64) (sum float64) {
	for i, value := range a {
		sum += value * b[i]
	}
	return sum
}

func computeNormalCDF(z float64) float64 { return math.Erfc(-z/math.Sqrt2) / 2 }

// computeExpectedImprovement returns E[max(0, best - x)] for a log-normal x whose logarithm
// has the given mean and deviation.
func computeExpectedImprovement(best, mean, deviation float64) float64 {
	if best <= 0 {
		return 0
	}
	z := (math.Log(best) - mean) / deviation
	return best*computeNormalCDF(z) - math.Exp(mean+deviation*deviation/2)*computeNormalCDF(z-deviation)
}
