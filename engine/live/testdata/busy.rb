# Allocates on ARGV[0] threads that come and go until its input closes, and
# then says whether all that it computed and kept is right. Each line of
# input is evaluated; `$idle = true` ends the work.
$stdout.sync = true
KEPT = Array.new(100_000) { |i| [i, i.to_s] }

def work(round)
  i = round % KEPT.size
  KEPT[i] = [i, i.to_s]
  words = Array.new(2000) { |n| "word #{n}" * (1 + n % 7 * (n % 3)) }
  words.each_with_index.all? { |word, n| word.start_with?("word #{n}") }
end

threads = Integer(ARGV[0])
input = Thread.new { eval($_) while $stdin.gets }
puts "ready, YJIT #{defined?(RubyVM::YJIT) && RubyVM::YJIT.enabled? ? "on" : "off"}"
right = true
round = 0
while input.alive?
  # A minor GC could otherwise mark fewer objects than one step. One of these two
  # roots is on the mark stack while the children of the other are marked.
  $first_root, $second_root = Array.new(2) { Array.new(50) { [] } }
  results = threads.zero? ? [work(round)] : Array.new(threads) { Thread.new(round) { |r| work(r) } }.map(&:value)
  right &&= results.all?
  round += 1
  # A lazy sweep may last until the next cycle. This one ends in plain sight.
  GC.start(full_mark: false) if round % 32 == 0
  if $idle
    puts "idle"
    input.join
  end
end
puts right && KEPT.each_with_index.all? { |pair, i| pair == [i, i.to_s] } ? "right" : "wrong"
