package tune

import "math"

// objectiveOffset is added to a relative objective before its logarithm is taken, because
// a run without collections has an objective of 0.
const objectiveOffset = 0.15

// levelScales contains the difference in each parameter's level at which the model's errors
// are mostly independent.
var levelScales = [parameterCount]float64{
	initialSlots: 8, freeSlotRatios: 5, mallocLimit: 7, oldmallocLimit: 8, oldObjectFactor: 5, growthFactor: 4, minFreeSlots: 6,
	poolSkew: 7, 7, 7, 7, 7,
}

// A correction estimates the real objective and peak RSS of a simulated point: it adds the
// model's errors on similar settings to the prediction.
type correction struct {
	// baselineBytes is the predicted RSS of the baseline, and memoryUnit the unit of the
	// memory regression in bytes.
	baselineBytes, memoryUnit float64
	// maxRSS is the highest peak RSS in bytes that leaves the minimum margin below the cap.
	maxRSS            int64
	objectiveNoise    float64
	objective, memory regression
}

func newCorrection(goal Goal, baselineBytes, limitBytes int64, minRSSMargin float64) *correction {
	c := &correction{baselineBytes: float64(baselineBytes), memoryUnit: float64(max(limitBytes-baselineBytes, baselineBytes/5, 1)), objectiveNoise: 0.04}
	c.maxRSS = int64(float64(limitBytes) / (1 + minRSSMargin))
	objectiveDeviation := 0.2
	if goal == GoalPause { // The model predicts pauses poorly, and counters cannot denoise them.
		objectiveDeviation, c.objectiveNoise = 0.5, 0.15
	}
	// Each error has a local part, and a part that is proportional to the predicted change.
	c.objective.computeCovariance = func(a, b *Point) float64 {
		const slopeDeviation = 0.3
		baseline := transformObjective(1)
		changes := (transformObjective(a.RelativeTime) - baseline) * (transformObjective(b.RelativeTime) - baseline)
		return objectiveDeviation*objectiveDeviation*c.computeSimilarity(a, b) + slopeDeviation*slopeDeviation*changes
	}
	c.memory.computeCovariance = func(a, b *Point) float64 {
		const localDeviation, slopeDeviation = 0.2, 0.3
		return localDeviation*localDeviation*c.computeSimilarity(a, b) + slopeDeviation*slopeDeviation*c.transformMemory(a.MemoryBytes)*c.transformMemory(b.MemoryBytes)
	}
	return c
}

func transformObjective(relative float64) float64 { return math.Log(relative + objectiveOffset) }

func (c *correction) transformMemory(bytes int64) float64 {
	return (float64(bytes) - c.baselineBytes) / c.memoryUnit
}

// computeSimilarity returns the correlation of the model's errors at a and b, in (0, 1]. It
// decreases with the distance between their settings and between their predictions.
func (c *correction) computeSimilarity(a, b *Point) float64 {
	square := func(x float64) float64 { return x * x }
	distance := square(transformObjective(a.RelativeTime)-transformObjective(b.RelativeTime)) + square(c.transformMemory(a.MemoryBytes)-c.transformMemory(b.MemoryBytes))
	for k, scale := range levelScales {
		distance += square(float64(a.levels[k]-b.levels[k]) / scale)
	}
	return math.Exp(-math.Sqrt(distance))
}

// addMeasurement records that the real run of p had the relative objective and the peak rss.
func (c *correction) addMeasurement(p *Point, objective float64, rss int64) {
	const memoryNoise = 0.03
	c.objective.addObservation(p, transformObjective(objective)-transformObjective(p.RelativeTime), c.objectiveNoise)
	c.memory.addObservation(p, c.transformMemory(rss)-c.transformMemory(p.MemoryBytes), memoryNoise)
}

// computeFitProbability returns the probability that the peak RSS of p is at most c.maxRSS.
func (c *correction) computeFitProbability(p *Point) float64 {
	memoryError, deviation := c.memory.predictValue(p)
	return computeNormalCDF((c.transformMemory(c.maxRSS) - c.transformMemory(p.MemoryBytes) - memoryError) / deviation)
}

// computeExpectedGain returns the expected amount by which a run of p lowers the relative
// objective below best, counting only outcomes with a peak RSS of at most c.maxRSS.
func (c *correction) computeExpectedGain(p *Point, best float64) float64 {
	objectiveError, deviation := c.objective.predictValue(p)
	return c.computeFitProbability(p) * computeExpectedImprovement(best+objectiveOffset, transformObjective(p.RelativeTime)+objectiveError, deviation)
}
