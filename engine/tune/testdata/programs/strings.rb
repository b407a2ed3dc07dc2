# Slices, joins and encodes large strings: malloc triggers most collections.
random = Random.new(1)
text = Array.new(20_000) { random.bytes(6).unpack1("H*") }.join(" ")
kept = []
3500.times do |i|
  body = text[random.rand(100_000), random.rand(20_000..120_000)]
  message = "#{i}:#{[body].pack("m0")}"
  headers = body[0, 2000].split.map { |word| "x-#{word}" }
  kept[random.rand(100)] = [message, headers.first(10)]
end
