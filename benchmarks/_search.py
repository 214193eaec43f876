"""The tool that the recording benchmarks call: a web search, with a result of the usual shape."""

HITS = [
    {
        "title": "Paris - 14-day weather forecast",
        "url": "https://weather.example.com/fr/ile-de-france/paris?units=metric&days=14",
        "snippet": "It's mild and partly cloudy in Paris today, with a high of 18 °C. Light rain "
        "is likely after 6 pm: take an umbrella.",
        "score": 0.93,
    },
    {
        "title": "When to visit Paris: the climate, month by month",
        "url": "https://travel.example.org/guides/paris/best_time_to_visit.html",
        "snippet": 'June and July are the sunniest months. In "shoulder season", the city\'s '
        "well-known museums are quieter and hotels cost less.",
        "score": 0.81,
    },
    {
        "title": "Climate of Paris",
        "url": "https://encyclopedia.example.net/wiki/Climate_of_Paris#Averages",
        "snippet": "Paris has an oceanic climate. Its average rainfall is 641 mm a year, spread "
        "evenly over the seasons (1991-2020).",
        "score": 0.77,
    },
]


def search(query, max_results=10):
    return {"results": HITS[:max_results], "count": len(HITS)}
