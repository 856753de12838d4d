//! The model and the user are told when an image is changed or left out.

use std::io::Cursor;

use outboard::{Agent, Message, ModelSettings};
use outboard_testkit::{Answer, Api, ModelServer, Steps};
use serde_json::json;

use crate::test_env::*;

pub(crate) fn png(width: u32, height: u32) -> Vec<u8> {
    let mut file = Cursor::new(Vec::new());
    image::GrayImage::new(width, height).write_to(&mut file, image::ImageFormat::Png).unwrap();
    file.into_inner()
}

#[tokio::test]
async fn a_tall_file_is_shown_with_both_sizes_and_a_way_to_see_detail() {
    let read = Answer::call("read_file", json!({"path": "page.png"}));
    let test = TestEnv::new(Steps::new().on("look", [read, Answer::echo()])).await;
    let session = test.session(agent()).await;
    let sandbox = session.sandbox().await.unwrap();
    sandbox.write_file("page.png", png(1280, 16000)).await.unwrap();
    let result = session.ask("look").await.unwrap();
    assert!(result.contains("from 1280x16000 to 160x2000"), "{result}");
    assert!(result.contains("To see more detail"), "{result}");
    assert_eq!(test.model.last_request().conversation.images()[0].height, 2000);
    test.finish().await;
}

#[tokio::test]
async fn a_users_shrunk_image_is_noted_on_every_api_and_the_text_is_unchanged() {
    let test = TestEnv::new(Steps::new()).await;
    for api in Api::ALL {
        let session = test.session(Agent::new(api.model())).await;
        session.ask(Message::new("Read this").image(png(4, 4)).image(png(32, 4000))).await.unwrap();
        let sent = test.model.last_request().conversation;
        assert!(sent.mentions("Image 2: It was shrunk from 32x4000 to 16x2000"), "{api:?}");
        assert!(sent.mentions("Read this") && !sent.mentions("Image 1"), "{api:?}");
        let message = event(&session, json!({"type": "user.message", "text": "Read this"})).await;
        assert_eq!(message["attachments"][0].get("note"), None);
        assert!(message["attachments"][1]["note"].as_str().unwrap().contains("32x4000"));
    }
    test.finish().await;
}

#[tokio::test]
async fn the_user_is_told_that_a_model_cannot_see_an_attachment() {
    let test = TestEnv::with(ModelServer::start(Steps::new()).await, |builder| {
        let blind: ModelSettings = serde_json::from_value(json!({"vision": false})).unwrap();
        builder.model("compat/blind", blind)
    })
    .await;
    let session = test.session(Agent::new("compat/blind")).await;
    session.ask("No image").await.unwrap();
    assert!(all(&session, "warning").await.is_empty());
    session.ask(Message::new("Look").image(png(4, 4))).await.unwrap();
    event(&session, json!({"type": "warning", "code": "images_left_out"})).await;
    assert!(test.model.last_request().mentions("cannot see images"));
    test.finish().await;
}
