// One unit of the large program. benches/run links many copies, each with another number in its namespace's name.
#include <algorithm>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <unordered_map>
#include <vector>

namespace unit0000 {

template <int N> struct Record {
	std::string name;
	long weight;
	bool operator<(const Record &other) const { return weight < other.weight; }
};

template <int N> __attribute__((noinline)) long tally(const std::vector<std::string> &words)
{
	std::unordered_map<std::string, std::shared_ptr<Record<N>>> by_name;
	std::map<Record<N>, std::function<long()>> in_order;
	std::vector<Record<N>> all;
	for (const auto &word : words) {
		auto &record = by_name[word];
		record = std::make_shared<Record<N>>(Record<N>{word, record ? record->weight + N : 1});
		in_order[*record] = [record] { return record->weight; };
		all.push_back(*record);
	}
	std::stable_sort(all.begin(), all.end());
	if constexpr (N > 0)
		return in_order.begin()->second() + all.back().weight + tally<N - 1>(words);
	return all.size();
}

long only_in_unit0000(long n)
{
	return 3 * n;
}

// Every unit has a function of this name.
long summarise(const std::vector<std::string> &words)
{
	return tally<3>(words) + words.size();
}

}
