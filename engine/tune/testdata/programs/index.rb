# Builds an inverted index of source files, then searches it.
require "set"

Posting = Struct.new(:path, :line)
index = Hash.new { |hash, word| hash[word] = [] }
Dir.glob(File.join(RbConfig::CONFIG["rubylibdir"], "**/*.rb")).sort.first(450).each do |path|
  File.foreach(path, mode: "rb").with_index(1) do |line, number|
    words = line.scan(/[A-Za-z]{4,}/).map(&:downcase).uniq
    posting = Posting.new(path, number) unless words.empty?
    words.each { |word| index[word] << posting }
  end
end
index.keys.each_cons(2).first(3000).each do |words|
  words.map { |word| index[word].first(100).map { |posting| "#{posting.path}:#{posting.line}" }.to_set }.reduce(:&)
end
