# Writes, reads and groups tables: a batch job whose heap grows and shrinks.
require "csv"

random = Random.new(1)
totals = Hash.new(0)
4.times do |batch|
  text = CSV.generate do |csv|
    csv << %w[id region product amount note]
    (4000 + 2000 * batch).times do |id|
      csv << [id, "region #{random.rand(30)}", "product #{random.rand(500)}", random.rand(1000), "a, \"quoted\" note " * random.rand(4)]
    end
  end
  CSV.parse(text, headers: true).group_by { |row| row["region"] }.each do |region, rows|
    totals[region] += rows.sum { |row| Integer(row["amount"]) }
  end
end
