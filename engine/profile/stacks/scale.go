package stacks

import "slices"

// ScaledProfile is like [Builder.Profile], but multiplies the weights of each trace
// by the factor for its index. The weights of the profile passed to [NewBuilderFrom]
// are not scaled.
func (b *Builder) ScaledProfile(getFactor func(trace int) float64) *Profile {
	p := b.Profile()
	factors := make([]float64, len(p.Traces))
	for id := range p.Traces {
		factors[id] = getFactor(id)
		var earlierTotal int64
		if id < len(b.resumedProfile.Traces) {
			earlierTotal = b.resumedProfile.Traces[id].Total
		}
		p.Traces[id].Total = earlierTotal + int64(factors[id]*float64(p.Traces[id].Total-earlierTotal))
	}
	p.Timeline = slices.Clone(p.Timeline)
	for i := len(b.resumedProfile.Timeline); i < len(p.Timeline); i++ {
		p.Timeline[i].Weight = int64(factors[p.Timeline[i].Trace] * float64(p.Timeline[i].Weight))
	}
	return p
}
