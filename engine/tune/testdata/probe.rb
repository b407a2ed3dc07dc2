# Prints Ruby's own GC statistics at exit: the ground truth of the accuracy study.
GC::Profiler.enable
$ballast = Array.new(ENV["BALLAST"].to_i) { +"x" }
at_exit do
  stat = GC.stat
  slots = GC::INTERNAL_CONSTANTS.fetch(:HEAP_PAGE_OBJ_LIMIT)
  pages = GC::Profiler.raw_data.map { |record| record[:HEAP_TOTAL_OBJECTS] / slots }
  $stdout.puts format(
    %(\n{"count": %d, "major_gc_count": %d, "peak_pages": %d, "gc_time": %f, "rss": %d}),
    stat[:count], stat[:major_gc_count], [*pages, stat[:heap_allocated_pages]].max,
    stat[:time] ? stat[:time] / 1000.0 : GC::Profiler.total_time,
    File.read("/proc/self/status")[/VmHWM:\s*(\d+)/, 1].to_i * 1024
  )
end
