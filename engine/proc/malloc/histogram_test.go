package malloc

import (
	"slices"
	"testing"

	"pgregory.net/rapid"
)

func TestClassSizesAreThoseOfJemalloc(t *testing.T) {
	t.Parallel()
	var sizes []int64
	for _, index := range []int{0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 35, 36, ClassCount - 1} {
		sizes = append(sizes, GetClassSize(index))
	}
	if expected := []int64{8, 16, 32, 48, 64, 80, 96, 112, 128, 160, 14 << 10, 16 << 10, 7 << 60}; !slices.Equal(sizes, expected) {
		t.Errorf("got %v, expected %v", sizes, expected)
	}
}

func TestFindClassReturnsSmallestSufficientClass(t *testing.T) {
	t.Parallel()
	rapid.Check(t, func(r *rapid.T) {
		index := rapid.IntRange(1, ClassCount-1).Draw(r, "index")
		minSize, maxSize := GetClassSize(index-1)+1, GetClassSize(index)
		for _, size := range []int64{minSize, rapid.Int64Range(minSize, maxSize).Draw(r, "size"), maxSize} {
			if got := FindClass(size); got != index {
				r.Fatalf("FindClass(%d) = %d, expected %d", size, got, index)
			}
		}
	})
}
