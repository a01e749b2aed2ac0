//! The files that Confluent's clients import without registering them, besides `google/protobuf/`. Only
//! their names, types and numbers are here.

/// Each is a message whose fields are numbered in order, or an enum whose values are.
const GOOGLE_TYPES: &[(&str, &str, &str)] = &[
    (
        "calendar_period",
        "enum CalendarPeriod",
        "CALENDAR_PERIOD_UNSPECIFIED,DAY,WEEK,FORTNIGHT,MONTH,QUARTER,HALF,YEAR",
    ),
    ("color", "message Color", "float red,float green,float blue,google.protobuf.FloatValue alpha"),
    ("date", "message Date", "int32 year,int32 month,int32 day"),
    (
        "dayofweek",
        "enum DayOfWeek",
        "DAY_OF_WEEK_UNSPECIFIED,MONDAY,TUESDAY,WEDNESDAY,THURSDAY,FRIDAY,SATURDAY,SUNDAY",
    ),
    ("decimal", "message Decimal", "string value"),
    ("expr", "message Expr", "string expression,string title,string description,string location"),
    ("fraction", "message Fraction", "int64 numerator,int64 denominator"),
    (
        "interval",
        "message Interval",
        "google.protobuf.Timestamp start_time,google.protobuf.Timestamp end_time",
    ),
    ("latlng", "message LatLng", "double latitude,double longitude"),
    ("localized_text", "message LocalizedText", "string text,string language_code"),
    ("money", "message Money", "string currency_code,int64 units,int32 nanos"),
    (
        "month",
        "enum Month",
        "MONTH_UNSPECIFIED,JANUARY,FEBRUARY,MARCH,APRIL,MAY,JUNE,JULY,AUGUST,SEPTEMBER,OCTOBER,NOVEMBER,DECEMBER",
    ),
    (
        "postal_address",
        "message PostalAddress",
        "int32 revision,string region_code,string language_code,string postal_code,\
        string sorting_code,string administrative_area,string locality,string sublocality,repeated string address_lines,\
        repeated string recipients,string organization",
    ),
    ("quaternion", "message Quaternion", "double x,double y,double z,double w"),
    ("timeofday", "message TimeOfDay", "int32 hours,int32 minutes,int32 seconds,int32 nanos"),
];

const DATE_TIME: &str = r#"package google.type; import "google/protobuf/duration.proto";
    message DateTime {
        int32 year = 1; int32 month = 2; int32 day = 3; int32 hours = 4; int32 minutes = 5; int32 seconds = 6; int32 nanos = 7;
        oneof time_offset { google.protobuf.Duration utc_offset = 8; TimeZone time_zone = 9; }
    }
    message TimeZone { string id = 1; string version = 2; }"#;

const PHONE_NUMBER: &str = "package google.type;
    message PhoneNumber {
        message ShortCode { string region_code = 1; string number = 2; }
        oneof kind { string e164_number = 1; ShortCode short_code = 2; }
        string extension = 3;
    }";

const DECIMAL: &str = "package confluent.type; message Decimal { bytes value = 1; uint32 precision = 2; int32 scale = 3; }";

const META: &str = r#"package confluent; import "google/protobuf/descriptor.proto";
    message Meta { string doc = 1; map<string, string> params = 2; repeated string tags = 3; }
    extend google.protobuf.FileOptions { Meta file_meta = 1088; }
    extend google.protobuf.MessageOptions { Meta message_meta = 1088; }
    extend google.protobuf.FieldOptions { Meta field_meta = 1088; }
    extend google.protobuf.EnumOptions { Meta enum_meta = 1088; }
    extend google.protobuf.EnumValueOptions { Meta enum_value_meta = 1088; }"#;

pub(super) fn source(name: &str) -> Option<String> {
    let body = match name.strip_suffix(".proto")? {
        "confluent/meta" => META.to_owned(),
        "confluent/type/decimal" | "confluent/types/decimal" => DECIMAL.to_owned(),
        "google/type/datetime" => DATE_TIME.to_owned(),
        "google/type/phone_number" => PHONE_NUMBER.to_owned(),
        name => {
            let (_, head, members) =
                GOOGLE_TYPES.iter().find(|it| Some(it.0) == name.strip_prefix("google/type/"))?;
            let members = members.split(',').zip(usize::from(head.starts_with("message"))..);
            let members =
                String::from_iter(members.map(|(it, number)| format!("{it} = {number};")));
            let imports = r#"import "google/protobuf/timestamp.proto"; import "google/protobuf/wrappers.proto";"#;
            format!("package google.type; {imports} {head} {{ {members} }}")
        }
    };
    Some(format!("syntax = \"proto3\"; {body}"))
}

#[test]
fn all_compile() {
    let google = GOOGLE_TYPES
        .iter()
        .map(|it| it.0)
        .chain(["datetime", "phone_number"])
        .map(|it| format!("google/type/{it}"));
    let names = google.chain(["confluent/meta".into(), "confluent/type/decimal".into()]);
    let text = String::from_iter(names.map(|name| format!("import '{name}.proto';")));
    assert_eq!(super::compile(&text, &[]).unwrap().dependencies().len(), 19);
}
