# Trains a trigram model and generates text from it: a heap that grows, then churns.
random = Random.new(3)
words = Array.new(400) { |i| "w#{i.to_s(36)}" }
model = Hash.new { |hash, key| hash[key] = [] }
5000.times do
  Array.new(14) { words[(random.rand**3 * words.size).to_i] }.join(" ").split.each_cons(3) { |a, b, c| model["#{a} #{b}"] << c }
end
prefixes = model.keys
lengths = Hash.new(0)
30_000.times do
  sentence = prefixes.sample(random: random).split
  12.times { sentence << model.fetch(sentence.last(2).join(" "), words).sample(random: random) }
  lengths[sentence.map(&:capitalize).join(" ").size] += 1
end
