# frozen_string_literal: true

# Ruby reference implementations of the workloads in reference.go.
# Usage: ruby --disable-gems reference.rb WORKLOAD STEPS
# Prints the GC count and the peak page count.

def build_row
  ['k' * 10, 't' * 50]
end

def allocate_garbage(row_count)
  build_row while (row_count -= 1) >= 0
end

def retain_rows(array, row_count)
  array << build_row while (row_count -= 1) >= 0
end

def churn(_step)
  allocate_garbage(20)
end

$leaked_rows = []
def leak(_step)
  allocate_garbage(29)
  retain_rows($leaked_rows, 1)
  $leaked_rows = [] if $leaked_rows.size >= 100_000
end

$rows = []
def spike(step)
  offset = step % 60_000 - 400
  return allocate_garbage(20) if offset < 0 || offset > 2000
  return retain_rows($rows, 20) if offset < 2000

  survivors = []
  survivors << $rows[survivors.size * 50] while survivors.size * 50 < $rows.size
  $rows = survivors
  GC.start
end

$buffers = Array.new(256)
def malloc(step)
  buffer = 'b' * ((8 + step / 500 % 7 * 8) * 1024)
  $buffers[step / 16 % 256] = buffer if step % 16 == 0
  allocate_garbage(1)
end

name = ARGV[0].to_sym
steps = Integer(ARGV[1])
GC.disable
retain_rows($loaded = [], 5000)
GC.enable
step = peak_page_count = 0
while step < steps
  send(name, step)
  pages = GC.stat(:heap_allocated_pages)
  peak_page_count = pages if pages > peak_page_count
  step += 1
end
puts "#{GC.count} #{peak_page_count}"
