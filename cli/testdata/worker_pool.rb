# A preforking server without a network: worker_pool.rb WORKER_COUNT [REPLACEMENT_SECONDS].
# The workers share 128 requests a second, of 5,000 allocations each. Every
# REPLACEMENT_SECONDS one worker is replaced; half of the workers never are. All exit at the
# end of standard input.
worker_count, replacement_seconds = Integer(ARGV[0]), ARGV[1]&.to_f
MAX_IDLE_SECONDS = [worker_count / 64.0, 1.0].max
CACHE = Array.new(100_000) { |index| "entry #{index}" }
GC.start

def handle_request
  5_000.times { |index| index.to_s }
  CACHE[rand(CACHE.size)] = "updated"
end

def start_worker
  fork do
    3.times { Thread.new { sleep } }
    handle_request until IO.select([$stdin], nil, nil, rand * MAX_IDLE_SECONDS)
  end
end

workers = Array.new(worker_count) { start_worker }
puts "ready"
$stdout.flush
until IO.select([$stdin], nil, nil, replacement_seconds)
  pid = workers.delete_at(worker_count / 2)
  Process.kill(:TERM, pid)
  Process.wait(pid)
  workers << start_worker
end
Process.waitall
