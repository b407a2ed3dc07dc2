# Keeps 3,000 Retained objects while threads, fibers and Ractors allocate, rehash
# and compact. It prints a line once it is busy, and exits at the end of its input.
Warning[:experimental] = false
class Retained
  def initialize(index)
    @name = "retained #{index}"
  end
end
LIST = Array.new(1000) { |index| Retained.new(index) }
TABLE = 1000.times.to_h { |index| [index, Retained.new(index)] }
CLOSURES = Array.new(1000) { |index| Retained.new(index).then { |retained| -> { retained } } }

def churn(round)
  cache = 300.times.to_h { |index| ["key #{index}", [Time.now, index.to_s * 30, -> { index }]] }
  Fiber.new { Fiber.yield cache.values.map(&:dup) }.resume
  Class.new { class_eval("def call; #{round}; end") }.new.call
  sleep 0.01
end

case ARGV[0]
when "compact" then Thread.new { loop { GC.compact && sleep(0.02) } }
when "ractor" then 2.times { Ractor.new { 0.step { |round| churn(round) } } }
end
2.times { Thread.new { 0.step { |round| Thread.new { churn(round) }.join } } }
puts "busy"
$stdout.flush
$stdin.read
exit!(0)
