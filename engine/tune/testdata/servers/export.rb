# Serves small requests and one early large export: the heap stays at its peak size.
require "json"

rows = ->(n) { Array.new(n) { |id| { "id" => id, "name" => "customer #{id}", "tags" => ["a#{id % 7}", "b#{id % 11}"] } } }
recent = []
24_000.times do |request|
  recent << JSON.parse(JSON.generate(rows.call(30))).first
  recent.shift if recent.size > 2000
  $sample = rows.call(40_000).each_slice(100).map(&:first) if request == 1500
end
