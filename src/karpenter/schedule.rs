//! The cron schedule of a disruption budget, read as Karpenter reads it: by robfig/cron's standard parser, in UTC.
//!
//! Other cron libraries disagree with that parser where it matters. It refuses weekday 7, `L`, `W` and `#`, and one
//! refused schedule stops all disruption in its NodePool. It also takes `*/2` for a restricted day field.

use jiff::Timestamp;
use jiff::civil::Date;
use jiff::tz::Offset;

const MONTHS: [&str; 12] = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"];
const WEEKDAYS: [&str; 7] = ["sun", "mon", "tue", "wed", "thu", "fri", "sat"];

/// How far Karpenter looks for a schedule's next start.
pub const SEARCH_DAYS: u16 = 5 * 366;

#[derive(Clone, Copy, Debug)]
pub struct Schedule {
    minutes: Field,
    hours: Field,
    days: Field,
    months: Field,
    weekdays: Field,
}

impl Schedule {
    pub fn parse(text: &str) -> Option<Self> {
        let text = match text.trim() {
            "@yearly" | "@annually" => "0 0 1 1 *",
            "@monthly" => "0 0 1 * *",
            "@weekly" => "0 0 * * 0",
            "@daily" | "@midnight" => "0 0 * * *",
            "@hourly" => "0 * * * *",
            fields => fields,
        };
        let [minutes, hours, days, months, weekdays] = text.split_whitespace().collect::<Vec<_>>().try_into().ok()?;
        Some(Self {
            minutes: Field::parse(minutes, 0, 59, &[])?,
            hours: Field::parse(hours, 0, 23, &[])?,
            days: Field::parse(days, 1, 31, &[])?,
            months: Field::parse(months, 1, 12, &MONTHS)?,
            weekdays: Field::parse(weekdays, 0, 6, &WEEKDAYS)?,
        })
    }

    /// Whether every week is like every other.
    pub fn is_weekly(&self) -> bool {
        self.days.values.count_ones() == 31 && self.months.values.count_ones() == 12
    }

    /// The latest start that is not after `time`. None for a date that never comes, such as 30 February.
    pub fn latest(&self, time: Timestamp) -> Option<Timestamp> {
        let time = Offset::UTC.to_datetime(time);
        let dates = std::iter::successors(Some(time.date()), |date| date.yesterday().ok());
        dates.take(SEARCH_DAYS.into()).filter(|date| self.runs_on(*date)).find_map(|date| {
            let last = if date == time.date() { (time.hour(), time.minute()) } else { (23, 59) };
            let (hour, minute) = (0..=last.0).rev().filter(|hour| self.hours.has(*hour)).find_map(|hour| {
                let minutes = 0..=if hour == last.0 { last.1 } else { 59 };
                Some((hour, minutes.rev().find(|minute| self.minutes.has(*minute))?))
            })?;
            Offset::UTC.to_timestamp(date.at(hour, minute, 0, 0)).ok()
        })
    }

    fn runs_on(&self, date: Date) -> bool {
        let (day, weekday) = (self.days.has(date.day()), self.weekdays.has(date.weekday().to_sunday_zero_offset()));
        let either_is_star = self.days.is_star || self.weekdays.is_star;
        self.months.has(date.month()) && if either_is_star { day && weekday } else { day || weekday }
    }
}

#[derive(Clone, Copy, Debug, Default)]
struct Field {
    /// One bit for each value.
    values: u64,
    is_star: bool,
}

impl Field {
    fn parse(text: &str, min: usize, max: usize, names: &[&str]) -> Option<Self> {
        let number = |word: &str| {
            let named = names.iter().position(|name| name.eq_ignore_ascii_case(word));
            named.map(|index| index + min).or_else(|| word.parse().ok())
        };
        let mut field = Self::default();
        for term in text.split(',').filter(|term| !term.is_empty()) {
            let (range, step) = match term.split_once('/') {
                Some((range, step)) => (range, Some(step.parse().ok().filter(|step| *step > 0usize)?)),
                None => (term, None),
            };
            let (first, last) = match range.split('-').collect::<Vec<_>>().as_slice() {
                ["*" | "?", ..] => {
                    field.is_star |= step.unwrap_or(1) == 1;
                    (min, max)
                }
                [first] if step.is_some() => (number(first)?, max),
                [only] => (number(only)?, number(only)?),
                [first, last] => (number(first)?, number(last)?),
                _ => return None,
            };
            if first < min || last > max || first > last {
                return None;
            }
            (first..=last).step_by(step.unwrap_or(1)).for_each(|value| field.values |= 1 << value);
        }
        Some(field)
    }

    fn has(self, value: i8) -> bool {
        self.values >> value & 1 == 1
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each answer is robfig/cron's own.
    #[test]
    fn schedules_start_when_karpenters_parser_says() {
        let wednesday = "2026-03-11T10:30:20Z".parse().unwrap();
        for (schedule, latest) in [
            ("@midnight", "2026-03-11T00:00"),
            ("@weekly", "2026-03-08T00:00"),
            ("@annually", "2026-01-01T00:00"),
            ("30 10 * * *", "2026-03-11T10:30"),
            ("31 10 * * *", "2026-03-10T10:31"),
            ("5/20 9-17 ? * MON-fri", "2026-03-11T10:25"),
            ("0 22 * * sat,,sun", "2026-03-08T22:00"),
            ("0 0 1 * mon", "2026-03-09T00:00"),
            ("0 0 */2 * mon", "2026-03-11T00:00"),
            ("0 0 */1 * mon", "2026-03-09T00:00"),
            ("0 0 29 feb *", "2024-02-29T00:00"),
        ] {
            let found = Schedule::parse(schedule).unwrap().latest(wednesday).unwrap();
            assert_eq!(found.to_string(), format!("{latest}:00Z"), "{schedule}");
        }
        assert_eq!(Schedule::parse("0 0 30 2 *").unwrap().latest(wednesday), None);
    }

    #[test]
    fn what_karpenters_parser_refuses_is_refused() {
        for schedule in [
            "0 0 * * 7",
            "0 0 * * sat-sun",
            "0 22-6 * * *",
            "0 0 L * *",
            "0 0 * * 1#2",
            "*/0 * * * *",
            "0 0 0 * * *",
            "CRON_TZ=Europe/Paris 0 9 * * *",
            "@DAILY",
            "",
        ] {
            assert!(Schedule::parse(schedule).is_none(), "{schedule}");
        }
    }
}
